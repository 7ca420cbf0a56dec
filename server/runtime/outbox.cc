#include "server/runtime/outbox.h"

#include <utility>

namespace muster {

Outbox::~Outbox() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void Outbox::Post(Plans plans) {
  const absl::MutexLock lock(mutex_);
  for (auto& [link, plan] : plans) waiting_.insert_or_assign(link, std::move(plan));
}

void Outbox::Run() {
  const auto has_work = [this] {
    mutex_.AssertReaderHeld();
    return stopping_ || !waiting_.empty();
  };
  while (true) {
    Plans plans;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
      if (stopping_) return;
      plans.swap(waiting_);
    }
    for (auto& [link, plan] : plans) link->Send(std::move(plan));
  }
}

}  // namespace muster
