// What users can tell a job to do.
#include <algorithm>

#include "common/base/status.h"
#include "common/protocol/job_state.h"
#include "server/core/job_run.h"
#include "server/core/rate_changes.h"

namespace muster {

absl::Status JobRun::RequireSteerable() const {
  if (HasEnded(job())) {
    return Refused("job ", job().name(), " has ended: it is ", v1::Job::State_Name(job().state()));
  }
  if (!record().result().empty()) return Refused("job ", job().name(), " has finished training");
  return absl::OkStatus();
}

absl::Status JobRun::Pause() {
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  journal_.Change().mutable_job()->set_state(v1::Job::PAUSED);
  return absl::OkStatus();
}

absl::Status JobRun::Resume() {
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  if (job().state() != v1::Job::PAUSED) return absl::OkStatus();
  journal_.Change().mutable_job()->set_state(job().generation() == 0 ? v1::Job::PENDING
                                                                     : v1::Job::RUNNING);
  journal_.Change().set_pause_recorded(false);
  journal_.AddEvent(v1::Event::RESUMED, "resumed");
  return absl::OkStatus();
}

absl::Status JobRun::Cancel() {
  if (job().state() == v1::Job::CANCELLED) return absl::OkStatus();
  // A job whose result cannot be written keeps trying until this.
  if (HasEnded(job()) || !output_.result_failing()) MUSTER_RETURN_IF_ERROR(RequireSteerable());
  End(v1::Job::CANCELLED, "");
  return absl::OkStatus();
}

absl::Status JobRun::Update(const v1::JobSpec& values, const std::vector<std::string>& paths) {
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  MUSTER_ASSIGN_OR_RETURN(SpecUpdate update, UpdateSpec(job().spec(), values, paths));
  for (const auto& [worker, seat] : roster_) {
    const int least = seat.report.least_workers();
    if (update.spec.workers().min() >= least) continue;
    return Refused("workers.min: the ", sharded() ? "shards" : "partitions",
                   " fit the memory of worker ", worker, " only with ", least, " workers or more");
  }
  const bool sets_min =
      paths.empty() ? values.workers().has_min() : std::ranges::count(paths, "workers.min") > 0;
  if (sets_min && update.spec.data().has_private_()) {
    update.spec.mutable_data()->mutable_private_()->set_await_sites(false);
  }
  Accept(std::move(update));
  return absl::OkStatus();
}

absl::Status JobRun::Cooldown(int64_t steps) {
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  MUSTER_ASSIGN_OR_RETURN(SpecUpdate update, AddCooldown(job().spec(), steps));
  Accept(std::move(update));
  return absl::OkStatus();
}

void JobRun::Accept(SpecUpdate update) {
  stored::v1::JobRecord& changed = journal_.Change();
  RecordMissingOptimizers(job().spec(), *changed.mutable_rates());
  *changed.mutable_job()->mutable_spec() = std::move(update.spec);
  for (const std::string& change : update.changes) changed.add_pending_updates(change);
}

absl::StatusOr<int64_t> JobRun::RequestCheckpoint() {
  if (HasEnded(job())) return RequireSteerable();
  if (job().generation() == 0) return Refused("job ", job().name(), " has not started training");
  return output_.RequestCheckpoint();
}

absl::StatusOr<int64_t> JobRun::RequestWeights() {
  if (HasEnded(job())) return RequireSteerable();
  if (job().generation() == 0) return Refused("job ", job().name(), " has not started training");
  return ++weights_requested_;
}

bool JobRun::HasAnsweredForWeights(int64_t request) const {
  return weights_answered_ >= request || IsStateless();
}

std::optional<absl::Status> JobRun::CheckpointAnswer(int64_t request) const {
  if (record().checkpoints_answered() >= request) {
    const std::string& error = output_.checkpoint_error();
    return error.empty() ? absl::OkStatus() : Refused("the checkpoint failed: ", error);
  }
  // A job that succeeds ends with a checkpoint of its own.
  if (job().state() == v1::Job::SUCCEEDED && job().checkpoint().step() == job().step()) {
    return absl::OkStatus();
  }
  if (HasEnded(job())) return RequireSteerable();
  if (IsStateless()) {
    const v1::Checkpoint& newest = job().checkpoint();
    if (job().has_checkpoint() && newest.step() == job().step()) return absl::OkStatus();
    return Refused("no worker holds the state of job ", job().name(),
                   job().has_checkpoint() ? "; its newest checkpoint is " + newest.path() : "");
  }
  return std::nullopt;
}

}  // namespace muster
