#include "worker/step/micro_batcher.h"

#include <algorithm>

#include "common/base/random.h"
#include "worker/step/read_ahead.h"

namespace muster {

MicroBatcher::MicroBatcher(const DeviceContext* context)
    : context_(context),
      length_rule_(context->workload.LengthRuleOn(context->device())),
      batch_(context->workload.data.train.get(), context->device()) {
  if (context->order_link == nullptr) return;
  sketcher_.emplace(context->workload.model.training, &context->workload.sketch, context->device(),
                    context->order_link, &context->clock);
}

RunOptions MicroBatcher::TrainingOptions() {
  RunOptions options = context_->workload.Options(context_->device(), /*training=*/true,
                                                  sketcher_ ? &*sketcher_ : nullptr);
  options.joined_lengths = &batch_.joined_lengths();
  return options;
}

void MicroBatcher::Prepare(int64_t step) {
  if (step_ == step) return;
  const PhaseClock::Scope timed(context_->clock, PhaseClock::kData);
  if (!context_->rows(step, step_rows_)) return;
  step_ = step;
  ReadAhead(*context_, step);
  const int virtual_devices = context_->cut.virtual_devices;
  const int shares = virtual_devices > 0 ? virtual_devices : context_->collective.size();
  length_rule_ ? CutByLength(*length_rule_, shares) : CutByPlace(shares);
  gathered_ = -1;
  if (!passes_.empty()) Gather(0);
}

void MicroBatcher::CutByPlace(int shares) {
  if (std::exchange(cut_rows_, step_rows_.rows.size()) == step_rows_.rows.size()) return;
  const auto passes_of = [&](int rank) {
    return PassesOfShares(context_->workload.passes, std::ssize(step_rows_.rows), rank,
                          context_->collective.size(), shares);
  };
  passes_ = passes_of(context_->collective.rank());
  most_passes_ = static_cast<int>(passes_of(0).size());
}

void MicroBatcher::CutByLength(const LengthRule& rule, int shares) {
  const Dataset& dataset = *context_->workload.data.train;
  const std::vector<std::vector<Range>> all = ArrangeByLength(
      rule, step_rows_.rows, [&](int64_t row) { return dataset.MeanLength(row); }, shares);
  most_passes_ = 0;
  for (int rank = 0; rank < context_->collective.size(); ++rank) {
    std::vector<Pass> passes;
    for (const auto& share :
         Part(std::span(all), Share(shares, rank, context_->collective.size()))) {
      for (const Range pass : share)
        passes.push_back({pass, {share.front().begin, share.back().end}});
    }
    most_passes_ = std::max(most_passes_, static_cast<int>(passes.size()));
    if (rank == context_->collective.rank()) passes_ = std::move(passes);
  }
}

void MicroBatcher::Gather(int pass) {
  if (std::exchange(gathered_, pass) == pass) return;
  const PaddingUse& use = context_->workload.model.padding;
  const std::span<const int64_t> rows = Part(std::span(step_rows_.rows), passes_[pass].rows);
  if (length_rule_ && length_rule_->end_to_end) return batch_.GatherEndToEnd(rows, use.labels);
  batch_.Gather(rows, use.ignores_padding ? rows : step_rows_.rows, AugmentationOf(pass));
  // A large step does not fit into what may be decoded ahead.
  const ImageRows* images = context_->workload.data.train->images();
  if (images == nullptr || pass + 1 == passes()) return;
  images->Prefetch(Part(std::span(step_rows_.rows), passes_[pass + 1].rows), step_rows_.epoch);
}

Augmentation MicroBatcher::AugmentationOf(int pass) const {
  const ImageRows* images = context_->workload.data.train->images();
  if (images == nullptr) return {};
  const int64_t first = passes_[pass].rows.begin;
  return {.epoch = step_rows_.epoch,
          .blending = images->DrawBlending(step_rows_.random),
          .row_before = first == 0 ? step_rows_.rows.back() : step_rows_.rows[first - 1]};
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
