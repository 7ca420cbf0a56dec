#pragma once

#include <memory>

#include "worker/job/checkpointer.h"
#include "worker/job/strategy.h"

namespace muster {

// Writes one trainer's share of the checkpoints of a sharded state, during one generation.
//
// The job's first trainer names a folder, and each trainer writes its pieces there on a thread of
// its own. After each step they tell the first how far they are. Once all are done, the first has
// the checksums of all files, and hands the checkpoint to the coordinator as if it had written it
// alone. So this needs no coordinator, and a checkpoint that lacks a piece never gets a manifest.
//
// The methods communicate, so all trainers call them alike, between two steps. They fail only with
// the group. A failure to write is posted.
class PieceSaver {
 public:
  PieceSaver(const GenerationContext& context, Checkpointer& checkpointer, Trainer& trainer);
  PieceSaver(const PieceSaver&) = delete;
  PieceSaver& operator=(const PieceSaver&) = delete;
  // Gives up a checkpoint that is not whole yet, and removes its files.
  ~PieceSaver();

  // Ends the previous checkpoint, and starts one if the first trainer's options or the coordinator
  // ask for it. `in_background` must be the same on all trainers.
  absl::Status Save(StatePart part, Checkpointer::Options options);
  // Ends the checkpoint that is being written, if all trainers are done with it.
  absl::Status Poll() { return Conclude(/*wait=*/false); }
  // Waits until they are, and ends it.
  absl::Status Await() { return Conclude(/*wait=*/true); }

 private:
  class Write;

  absl::Status Conclude(bool wait);

  const GenerationContext& context_;
  Checkpointer& checkpointer_;
  Trainer& trainer_;
  // Null unless a checkpoint is being written. The trainer's next update refers to it weakly.
  std::shared_ptr<Write> write_;
};

}  // namespace muster
