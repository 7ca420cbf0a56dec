#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "worker/data/batch.h"
#include "worker/model/sketch/sketcher.h"
#include "worker/step/step_engine.h"

namespace muster {

// Feeds one device its micro-batches, and sketches their gradients under a balancing ordering.
class MicroBatcher {
 public:
  explicit MicroBatcher(const DeviceContext* context);

  // Works out the passes of a step, from 1, and gathers the first, unless that is done already.
  // An engine calls it for the next step while it waits for an exchange, which does nothing if
  // that step's order is not known yet.
  void Prepare(int64_t step);
  // Lets a step be run once more.
  void Forget() { step_ = 0; }

  int passes() const { return static_cast<int>(passes_.size()); }
  // The most passes that any device has in this step.
  int most_passes() const { return most_passes_; }
  // Returns the options for the executor that trains on the batches.
  RunOptions TrainingOptions();
  // These two enclose a pass, forward and backward. The first returns the inputs.
  std::span<const at::Tensor> BeginPass(int pass);
  void EndPass();
  const Batch& batch() const { return batch_; }
  // The key depends on where the pass starts in the step's batch, and not on who computes it.
  RandomKey KeyOf(int pass) const;
  // Whether the pass follows the last one of another virtual device.
  bool StartsNextShare(int pass) const {
    return pass > 0 && passes_[pass].share.begin != passes_[pass - 1].share.begin;
  }
  // The part of the step's rows that the pass's virtual device has.
  double ShareOf(int pass) const {
    return static_cast<double>(passes_[pass].share.size()) /
           static_cast<double>(step_rows_.rows.size());
  }
  // Returns ShareOf the last pass, or 0 if there is none.
  double last_share() const { return passes_.empty() ? 0 : ShareOf(passes() - 1); }

  std::span<const int64_t> own_rows() const;
  // Whether later steps will have the same shapes as this one.
  bool step_is_full() const {
    return step_rows_.full && !context_->workload.data.train->has_unequal_rows();
  }

 private:
  void CutByPlace(int shares);
  void CutByLength(const LengthRule& rule, int shares);
  void Gather(int pass);
  Augmentation AugmentationOf(int pass) const;

  const DeviceContext* context_;
  std::optional<LengthRule> length_rule_;
  std::optional<Sketcher> sketcher_;
  Batch batch_;
  int64_t step_ = 0;
  int most_passes_ = 0;
  int gathered_ = -1;
  StepRows step_rows_;
  // The passes were cut for a batch of `cut_rows_` rows.
  std::vector<Pass> passes_;
  size_t cut_rows_ = 0;
};

}  // namespace muster
