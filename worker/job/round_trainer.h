#pragma once

#include "worker/averaging/rounds.h"
#include "worker/job/strategy.h"

namespace muster {

// One of `transport` and `group` is null. All arguments must outlive the result.
RoundContext MakeRoundContext(const GenerationContext& shared, Transport* transport,
                              PartitionGroup* group);

// Runs an averaging job's rounds on a state: that of a whole worker, or the shard of one device.
class RoundTrainer : public Trainer {
 public:
  RoundTrainer(const GenerationContext& shared, const RoundContext& context, TrainingState& state)
      : shared_(shared), context_(context), state_(state), rounds_(&context, &state) {}

  const stored::v1::Counters& counters() const override { return state_.counters(); }
  void set_counters(const stored::v1::Counters& counters) override;
  int64_t epoch() const override { return counters().rounds().epoch(); }
  bool is_first_of_worker() const override { return context_.first_device() == 0; }
  bool is_first_of_job() const override { return context_.rank() == 0; }
  bool LimitReached() const override { return rounds_.planner().LimitReached(counters()); }
  bool ValidationIsDue() const override;

  absl::Status Open() override;
  absl::StatusOr<StopSaveFlags> Advance(Flags flags) override;
  absl::StatusOr<v1::Validation> Validate(int slot) override;
  absl::Status RefreshOrders() override { return RefreshLanes(context_, state_); }
  absl::StatusOr<at::Tensor> ResultWeights() override;

 protected:
  const RoundContext& context() const { return context_; }
  TrainingState& state() const { return state_; }
  // Follows every change of the state.
  virtual void OnChange() {}

 private:
  const GenerationContext& shared_;
  const RoundContext& context_;
  TrainingState& state_;
  Rounds rounds_;
  at::Tensor result_;
};

}  // namespace muster
