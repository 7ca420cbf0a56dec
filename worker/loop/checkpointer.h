#pragma once

#include <cstdint>
#include <future>

#include "worker/loop/mailbox.h"
#include "worker/model/workload.h"
#include "worker/state/snapshot.h"
#include "worker/strategy/fault_hook.h"

namespace muster {

// Writes one seat's checkpoints, one at a time, and posts them for the coordinator to commit. The
// caller must be between two steps.
class Checkpointer {
 public:
  Checkpointer(const Workload& workload, int64_t seat, Mailbox& mailbox,
               const FaultHook& fault_hook)
      : workload_(workload), seat_(seat), mailbox_(mailbox), fault_hook_(fault_hook) {}

  bool Owes(int64_t request) const { return request > answered_; }

  // A failure to write is posted too. Only one to gather the snapshot is returned, as ABORTED.
  absl::Status Write(const Snapshot& snapshot, const stored::v1::Generation& generation);
  // If the snapshot is here, writes a copy in the background, once the previous write has ended.
  absl::Status Start(const Snapshot& snapshot, const stored::v1::Generation& generation);

 private:
  protocol::v1::WrittenCheckpoint Prepare(const Snapshot& snapshot,
                                          const stored::v1::Generation& generation);
  absl::Status Save(const Snapshot& snapshot, protocol::v1::WrittenCheckpoint checkpoint);

  const Workload& workload_;
  int64_t seat_;
  Mailbox& mailbox_;
  const FaultHook& fault_hook_;
  int64_t answered_ = 0;
  // The latest whole one. Belongs to the background write while there is one.
  protocol::v1::WrittenCheckpoint written_;
  // Last, so that its destructor waits while the rest still exists.
  std::future<void> background_;
};

}  // namespace muster
