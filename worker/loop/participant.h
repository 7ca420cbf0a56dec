#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include <absl/status/statusor.h>

#include "muster/stored/v1/job_record.pb.h"
#include "worker/collective/group_plan.h"
#include "worker/loop/mailbox.h"

namespace muster {

// What a worker holds of one job's training state, and what can be done with it. Whatever fails,
// that is at a step boundary, or absent.
class Participant {
 public:
  virtual ~Participant() = default;

  virtual bool has_state() const = 0;
  virtual absl::Status Restore() = 0;

  // Whether it should write one now, outside any group. Only a holder of the whole state can.
  virtual bool OwesCheckpoint(int64_t /*request*/) const { return false; }
  virtual absl::Status Checkpoint() { return absl::OkStatus(); }

  // Joins the generation's group, and trains until it ends. Returns the result's folder if the job
  // is finished and this worker wrote it; else "".
  // FAILED_PRECONDITION: the job cannot go on. Any other error: this generation cannot.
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

// Closing connections takes a while, which a recovery should not wait for.
template <typename Connections>
void DiscardInBackground(std::unique_ptr<Connections>& connections) {
  if (connections != nullptr) std::thread([doomed = std::move(connections)] {}).detach();
}

}  // namespace muster
