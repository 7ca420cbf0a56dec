// What a group asks of the coordinator's key store while it connects.
#pragma once

#include <cstdint>
#include <functional>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "muster/protocol/v1/worker_service.grpc.pb.h"
#include "tests/load/tally.h"

namespace muster::load {

enum class Pattern : uint8_t {
  // The first member sets an id of 128 bytes, and each other one gets it.
  kNccl,
  // The members gather their wishes for the links, and then their addresses of 6 bytes.
  // worker/daemon/peer_access_test.cc shows that a real worker does just that.
  kGloo,
};

struct Meeting {
  Pattern pattern;
  // Without a name.
  protocol::v1::Key scope;
  int rank;
  int members;
  // Called once, on a thread of gRPC's, with the time at which the first member came.
  std::function<void(const absl::StatusOr<absl::Time>&)> done;
};

// Returns at once. `stub` and `tally` must outlive the meeting.
void Meet(protocol::v1::WorkerService::Stub& stub, Tally& tally, Meeting meeting);

}  // namespace muster::load
