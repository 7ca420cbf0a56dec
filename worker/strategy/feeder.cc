#include "worker/strategy/feeder.h"

#include "common/random.h"

namespace muster {

Feeder::Feeder(const DeviceContext* context)
    : context_(context), batch_(context->workload.data.train.get(), context->device()) {}

void Feeder::Prepare(int64_t step) {
  if (std::exchange(step_, step) == step) return;
  const Workload& workload = context_->workload;
  workload.schedule.RowsOf(step - 1, rows_);
  passes_ = PassesOf(workload.passes, std::ssize(rows_), context_->collective.rank(),
                     context_->collective.size());
  most_passes_ = static_cast<int>(
      PassesOf(workload.passes, std::ssize(rows_), 0, context_->collective.size()).size());
  gathered_ = -1;
  if (!passes_.empty()) Gather(0);
}

Batch& Feeder::Gather(int pass) {
  if (std::exchange(gathered_, pass) != pass) {
    batch_.Gather(std::span(rows_).subspan(passes_[pass].begin, passes_[pass].size()));
  }
  return batch_;
}

uint64_t Feeder::RandomKey(int pass) const {
  return Random(RandomUse::kPass, {context_->workload.spec.seed(), static_cast<uint64_t>(step_),
                                   static_cast<uint64_t>(passes_[pass].begin)})
      .Next();
}

std::span<const int64_t> Feeder::own_rows() const {
  if (passes_.empty()) return {};
  return {rows_.begin() + passes_.front().begin, rows_.begin() + passes_.back().end};
}

}  // namespace muster
