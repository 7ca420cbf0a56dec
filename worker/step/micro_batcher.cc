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
  if (workload.lanes == nullptr) {
    workload.schedule.RowsOf(step - 1, rows_);
  } else {
    const stored::v1::Lane& lane = context_->state.balance()->lanes(0);
    if (workload.lanes->EpochIsOver(0, lane, step - 1)) return;
    workload.lanes->RowsOf(0, lane, step - 1, rows_);
  }
  step_ = step;
  if (std::exchange(cut_rows_, rows_.size()) != rows_.size()) {
    const int devices = context_->collective.size();
    const int shares = context_->cut.virtual_devices > 0 ? context_->cut.virtual_devices : devices;
    const auto passes_of = [&](int rank) {
      return PassesOfShares(workload.passes, std::ssize(rows_), rank, devices, shares);
    };
    passes_ = passes_of(context_->collective.rank());
    most_passes_ = static_cast<int>(passes_of(0).size());
  }
  gathered_ = -1;
  if (!passes_.empty()) Gather(0);
}

void MicroBatcher::Gather(int pass) {
  if (std::exchange(gathered_, pass) != pass)
    batch_.Gather(Part(std::span(rows_), passes_[pass].rows));
}

std::span<const at::Tensor> MicroBatcher::BeginPass(int pass) {
  const PhaseClock::Scope timed(context_->clock, PhaseClock::kData);
  Gather(pass);
  if (sketcher_) {
    const Lanes& lanes = *context_->workload.lanes;
    sketcher_->BeginPass(lanes.PlaceOf(0, context_->state.balance()->lanes(0), step_ - 1),
                         passes_[pass].rows);
  }
  return batch_.Deliver();
}

void MicroBatcher::EndPass() {
  if (sketcher_) sketcher_->EndPass();
}

RandomKey MicroBatcher::KeyOf(int pass) const {
  const uint64_t seed = context_->workload.spec.seed();
  const auto step = static_cast<uint64_t>(step_);
  const int64_t first_row = passes_[pass].rows.begin;
  if (context_->cut.draws_by_row) return {Random(RandomUse::kPass, {seed, step}).Next(), first_row};
  return {Random(RandomUse::kPass, {seed, step, static_cast<uint64_t>(first_row)}).Next()};
}

std::span<const int64_t> MicroBatcher::own_rows() const {
  if (passes_.empty()) return {};
  return {rows_.begin() + passes_.front().rows.begin, rows_.begin() + passes_.back().rows.end};
}

}  // namespace muster
