#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include <absl/status/status.h>

#include "worker/averaging/trainer.h"
#include "worker/device/comm_thread.h"

namespace muster {

// A worker's trainers: one for each device, as far as it has partitions for them.
class Crew {
 public:
  using Work = std::function<absl::Status(Trainer&, int index)>;

  Crew(const RoundContext* context, const TrainingState* shared);

  int size() const { return static_cast<int>(trainers_.size()); }
  // Does the work on all devices at once, the first on the calling thread, and waits for all
  // threads. GPUs may still be busy: each has one stream for this, and a copy between two of them
  // waits for both streams.
  absl::Status Run(const Work& work);
  // The first device's, after a run.
  PhaseClock& clock() { return trainers_.front()->clock(); }
  // After a run in which each has made its message: their sum, on the first device.
  const at::Tensor& SumMessages(Range range);

 private:
  const RoundContext* context_;
  const TrainingState* shared_;
  // Each is made on its own thread, at its first work.
  std::vector<std::unique_ptr<Trainer>> trainers_;
  // For all but the first.
  std::deque<CommThread> threads_;
};

}  // namespace muster
