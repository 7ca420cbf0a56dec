#include "worker/step/micro_batcher.h"

#include "common/base/random.h"

namespace muster {

MicroBatcher::MicroBatcher(const DeviceContext* context)
    : context_(context), batch_(context->workload.data.train.get(), context->device()) {
  if (context->order_link == nullptr) return;
  sketcher_.emplace(context->workload.model.training, &context->workload.sketch, context->device(),
                    context->order_link, &context->clock);
}

RunOptions MicroBatcher::TrainingOptions() {
  return context_->workload.Options(context_->device(), /*training=*/true,
                                    sketcher_ ? &*sketcher_ : nullptr);
}

void MicroBatcher::Prepare(int64_t step) {
  if (step_ == step) return;
  const PhaseClock::Scope timed(context_->clock, PhaseClock::kData);
  const Workload& workload = context_->workload;
  if (!context_->rows(step, step_rows_)) return;
  step_ = step;
  if (std::exchange(cut_rows_, step_rows_.rows.size()) != step_rows_.rows.size()) {
    const int devices = context_->collective.size();
    const int shares = context_->cut.virtual_devices > 0 ? context_->cut.virtual_devices : devices;
    const auto passes_of = [&](int rank) {
      return PassesOfShares(workload.passes, std::ssize(step_rows_.rows), rank, devices, shares);
    };
    passes_ = passes_of(context_->collective.rank());
    most_passes_ = static_cast<int>(passes_of(0).size());
  }
  gathered_ = -1;
  if (!passes_.empty()) Gather(0);
}

void MicroBatcher::Gather(int pass) {
  if (std::exchange(gathered_, pass) != pass)
    batch_.Gather(Part(std::span(step_rows_.rows), passes_[pass].rows));
}

std::span<const at::Tensor> MicroBatcher::BeginPass(int pass) {
  const PhaseClock::Scope timed(context_->clock, PhaseClock::kData);
  Gather(pass);
  if (sketcher_) sketcher_->BeginPass(step_rows_.place, passes_[pass].rows);
  return batch_.Deliver();
}

void MicroBatcher::EndPass() {
  if (sketcher_) sketcher_->EndPass();
}

RandomKey MicroBatcher::KeyOf(int pass) const {
  const int64_t first_row = passes_[pass].rows.begin;
  if (context_->cut.draws_by_row) return {Random(step_rows_.random).Next(), first_row};
  return {step_rows_.random.With(first_row).Next()};
}

std::span<const int64_t> MicroBatcher::own_rows() const {
  if (passes_.empty()) return {};
  return {step_rows_.rows.begin() + passes_.front().rows.begin,
          step_rows_.rows.begin() + passes_.back().rows.end};
}

}  // namespace muster
