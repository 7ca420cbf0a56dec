#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <absl/status/statusor.h>

#include "worker/collective/group_plan.h"
#include "worker/device/backend.h"
#include "worker/loop/mailbox.h"
#include "worker/strategy/fault_hook.h"

namespace muster {

// What a worker brings to every job.
struct WorkerSetup {
  std::string name;
  const Backend& backend;
  // For a job's state: of one device, or of all if they share it.
  int64_t memory_bytes;
  Mailbox& mailbox;
  // Fills in how to reach the other members: the plan's host and store.
  std::function<absl::Status(const std::string& job_uid, int64_t generation, GroupPlan&)>
      rendezvous;
  FaultHook fault_hook;
};

}  // namespace muster
