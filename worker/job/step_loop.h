#pragma once

#include <stop_token>

#include <absl/status/statusor.h>

#include "worker/job/checkpointer.h"
#include "worker/job/mailbox.h"
#include "worker/step/step_engine.h"

namespace muster {

// What the devices of one worker have in common during a generation.
struct GenerationContext {
  const stored::v1::Generation& generation;
  const std::string& worker;
  std::stop_token abort;
  Mailbox& mailbox;
  Checkpointer& checkpointer;
};

// Trains one device from `counters` until the job ends or all devices agree to stop, and returns
// whether it has ended. The worker's first device keeps the state's counters and does all
// reporting.
// FAILED_PRECONDITION: the job cannot go on. Any other error: this generation cannot.
absl::StatusOr<bool> RunSteps(const DeviceContext& device, const GenerationContext& shared,
                              stored::v1::Counters counters);

}  // namespace muster
