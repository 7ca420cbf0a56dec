#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include <absl/status/statusor.h>

#include "muster/stored/v1/job_record.pb.h"
#include "worker/comm/group_plan.h"
#include "worker/job/mailbox.h"

namespace muster {

// What a worker holds of one job's training state, and what can be done with it. Whatever fails,
// that is at a step boundary, or absent.
class Participant {
 public:
  virtual ~Participant() = default;

  virtual bool has_state() const = 0;
  virtual absl::Status Restore() = 0;

  // Whether it should answer a request for a checkpoint or the weights now, outside any group. Only
  // a holder of the whole state can.
  virtual bool OwesAnswer() const { return false; }
  virtual absl::Status Answer() { return absl::OkStatus(); }
  // As Checkpointer::SaveBeforeExit. It must have a state.
  virtual bool SaveBeforeExit() = 0;

  // Joins the generation's group, and trains until it ends. Returns the result's folder if the job
  // is finished and this worker wrote it; else "".
  // FAILED_PRECONDITION: the job cannot go on. OUT_OF_RANGE: nor is its state worth saving. Any
  // other error: this generation cannot go on.
  virtual absl::StatusOr<std::string> Train(const stored::v1::Generation& generation) = 0;
};

// Tells the coordinator that the seat trains in this generation. The plan has no host or store yet.
inline GroupPlan EnterGeneration(const stored::v1::Generation& generation, int64_t seat,
                                 Mailbox& mailbox) {
  GroupPlan plan;
  for (const auto& member : generation.members()) {
    if (member.seat() == seat) plan.worker = plan.workers();
    plan.device_counts.push_back(member.devices());
  }
  plan.abort = mailbox.BeginGeneration(generation.number(), plan.worker == 0);
  return plan;
}

// Lets the coordinator notice if a job that starts again gets other weights than the first time.
inline void AnnounceInitialWeights(std::optional<uint32_t> crc32c, Mailbox& mailbox) {
  if (!crc32c) return;
  mailbox.Announce([&](auto& report) { report.mutable_checksums()->set_initial_weights(*crc32c); });
}

// Closing connections takes a while, which a recovery should not wait for.
template <typename Connections>
void DiscardInBackground(std::unique_ptr<Connections>& connections) {
  if (connections != nullptr) std::thread([doomed = std::move(connections)] {}).detach();
}

}  // namespace muster
