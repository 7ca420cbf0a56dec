#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <absl/status/statusor.h>

#include "worker/checkpoint/depot.h"
#include "worker/collective/group_plan.h"
#include "worker/collective/transport.h"
#include "worker/device/backend.h"
#include "worker/loop/mailbox.h"
#include "worker/model/site.h"
#include "worker/strategy/fault_hook.h"

namespace muster {

// What a worker brings to every job.
struct WorkerSetup {
  // Its name, and its private data.
  Site site;
  const Backend& backend;
  // For a job's state: of one device, or of all if they share it.
  int64_t memory_bytes;
  Mailbox& mailbox;
  // Fills in how to reach the other members: the plan's host and store.
  std::function<absl::Status(const std::string& job_uid, int64_t generation, GroupPlan&)>
      rendezvous;
  // For jobs whose workers reach only the coordinator.
  std::function<std::unique_ptr<Transport>(const std::string& job_uid, int64_t generation,
                                           const GroupPlan&)>
      connect_relay;
  std::function<absl::StatusOr<std::unique_ptr<Depot>>(const protocol::v1::Assignment&)>
      open_remote_depot;
  FaultHook fault_hook;
};

}  // namespace muster
