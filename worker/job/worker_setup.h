#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <absl/status/statusor.h>

#include "common/spec/strategy_kind.h"
#include "common/storage/files.h"
#include "muster/protocol/v1/parameter_relay.pb.h"
#include "worker/base/fault_hook.h"
#include "worker/comm/group_plan.h"
#include "worker/comm/transport.h"
#include "worker/data/order/order_link.h"
#include "worker/device/backend.h"
#include "worker/job/mailbox.h"
#include "worker/state/checkpoint/job_files.h"
#include "worker/workload/site.h"

namespace muster {

// What a worker brings to every job.
struct WorkerSetup {
  // The worker's name and its private data.
  Site site;
  const Backend& backend;
  // What the worker may use of the host's memory, which is also that of CPU devices.
  int64_t host_memory_bytes;
  Mailbox& mailbox;
  // Whether the worker may talk to other workers as this job would have it.
  std::function<absl::Status(const v1::JobSpec&)> check_peers;
  // Fills in how to reach the other members: the plan's host, store and protection.
  std::function<absl::Status(const std::string& job_uid, const stored::v1::Generation&, GroupPlan&)>
      rendezvous;
  // These two serve jobs whose workers reach only the coordinator.
  std::function<std::unique_ptr<Transport>(const std::string& job_uid, int64_t generation,
                                           const GroupPlan&)>
      connect_relay;
  std::function<absl::StatusOr<std::unique_ptr<JobFiles>>(const protocol::v1::Assignment&)>
      open_remote_files;
  // Sends the first message, and then the safetensors file that the callback appends.
  std::function<absl::Status(const protocol::v1::SendWeightsRequest&,
                             absl::FunctionRef<absl::Status(Append)>)>
      send_weights;
  std::function<std::unique_ptr<OrderLink>(const std::string& job_uid, int64_t generation,
                                           const std::stop_token& abort)>
      connect_orders;
  FaultHook fault_hook;

  // Null unless the generation trains with a balancing ordering.
  std::unique_ptr<OrderLink> OrderLinkFor(const std::string& job_uid,
                                          const stored::v1::Generation& generation,
                                          const std::stop_token& abort) const {
    if (BalancingOf(generation.spec()) == nullptr || generation.errand()) return nullptr;
    return connect_orders(job_uid, generation.number(), abort);
  }
};

}  // namespace muster
