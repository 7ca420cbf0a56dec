#pragma once

#include <chrono>
#include <memory>

#include "worker/job/strategy.h"

namespace muster {

// Takes a synchronous job's steps on one device. Each has its own copy of the counters, and the
// worker's first one keeps the state's and does all reporting.
class StepTrainer final : public Trainer {
 public:
  StepTrainer(const GenerationContext& context, const DeviceContext& device,
              stored::v1::Counters counters);

  const stored::v1::Counters& counters() const override { return counters_; }
  void set_counters(const stored::v1::Counters& counters) override;
  int64_t epoch() const override;
  bool is_first_of_worker() const override { return device_.index == 0; }
  bool is_first_of_job() const override { return device_.collective.rank() == 0; }
  bool LimitReached() const override { return counters_.step() >= total_steps_; }
  bool ValidationIsDue() const override { return ValidatesAfter(counters_.step()); }

  absl::Status Open() override;
  absl::StatusOr<StopSaveFlags> Advance(Flags flags) override;
  absl::StatusOr<v1::Validation> Validate() override;
  absl::Status RefreshOrders() override;
  absl::Status WithWholeSnapshot(UseSnapshot use) override;

 private:
  bool IsLast(int64_t step) const;
  bool ValidatesAfter(int64_t step) const;
  void CountTimeSince(std::chrono::steady_clock::time_point start);
  void Publish(const StepResult& result);
  void NameFaultyRows() const;

  const GenerationContext& context_;
  const DeviceContext& device_;
  const v1::JobSpec& spec_;
  int64_t steps_per_epoch_;
  int64_t total_steps_;
  stored::v1::Counters counters_;
  std::unique_ptr<StepEngine> engine_;
};

}  // namespace muster
