#pragma once

#include <cstdint>
#include <future>

#include "worker/checkpoint/depot.h"
#include "worker/loop/mailbox.h"
#include "worker/model/workload.h"
#include "worker/state/snapshot.h"
#include "worker/strategy/fault_hook.h"

namespace muster {

// Writes one seat's checkpoints, one at a time, and posts them for the coordinator to commit. The
// caller must be between two steps.
class Checkpointer {
 public:
  Checkpointer(const Workload& workload, Depot& depot, int64_t seat, Mailbox& mailbox,
               const FaultHook& fault_hook)
      : workload_(workload),
        depot_(depot),
        seat_(seat),
        mailbox_(mailbox),
        fault_hook_(fault_hook) {}

  bool Owes(int64_t request) const { return request > answered_; }
  // Whether one should follow the steps after `from`, up to `to`.
  bool IsDue(const v1::JobSpec& spec, int64_t from, int64_t to) const;

  // A failure to write is posted too. Only one to gather the snapshot is returned, as ABORTED.
  absl::Status Write(const Snapshot& snapshot, const stored::v1::Generation& generation);
  // If the snapshot is here and the host has room for a copy, writes that in the background, once
  // the previous write has ended. Otherwise it is Write.
  absl::Status Start(const Snapshot& snapshot, const stored::v1::Generation& generation);
  absl::Status WriteIfAsked(const Snapshot& snapshot, const stored::v1::Generation& generation) {
    return Owes(mailbox_.checkpoint_request()) ? Write(snapshot, generation) : absl::OkStatus();
  }
  // Stages the job's `result` in `folder`, and writes the last checkpoint.
  absl::Status Finish(const Snapshot& result, const Snapshot& snapshot,
                      const stored::v1::Generation& generation, std::string& folder);

 private:
  protocol::v1::WrittenCheckpoint Prepare(const Snapshot& snapshot,
                                          const stored::v1::Generation& generation);
  absl::Status Save(const Snapshot& snapshot, protocol::v1::WrittenCheckpoint checkpoint);

  const Workload& workload_;
  Depot& depot_;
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
