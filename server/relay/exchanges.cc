#include "server/relay/exchanges.h"

#include "common/base/status.h"

namespace muster {
namespace {

// A member starts a call only once all have started the one before.
constexpr int kMaxCallsAtOnce = 2;

absl::Status Over(int64_t generation) {
  return absl::AbortedError(absl::StrCat("generation ", generation, " is over"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Exchange>> Exchanges::Join(const protocol::v1::Call& call) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(open_, [&](const auto& entry) {
    const auto& [job_uid, generation, number] = entry.first;
    const std::shared_ptr<Exchange> exchange = entry.second.lock();
    if (exchange == nullptr) return true;
    const bool left_behind = job_uid == call.job_uid() && generation == call.generation() &&
                             call.number() - kMaxCallsAtOnce >= number;
    if (!left_behind && members_(job_uid, generation) > 0) return false;
    exchange->Fail(Over(generation));
    return true;
  });
  const int members = members_(call.job_uid(), call.generation());
  if (members == 0) return Over(call.generation());

  std::weak_ptr<Exchange>& place = open_[{call.job_uid(), call.generation(), call.number()}];
  std::shared_ptr<Exchange> exchange = place.lock();
  if (exchange == nullptr) place = exchange = std::make_shared<Exchange>(call, members);
  MUSTER_RETURN_IF_ERROR(exchange->Join(call));
  return exchange;
}

}  // namespace muster
