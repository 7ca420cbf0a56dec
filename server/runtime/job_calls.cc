#include "server/runtime/job_calls.h"

#include <filesystem>

#include "common/base/status.h"
#include "common/formats/checkpoint_search.h"
#include "common/machine/process.h"
#include "common/protocol/job_state.h"
#include "common/spec/job_spec.h"
#include "common/spec/output_layout.h"
#include "common/spec/strategy_kind.h"
#include "common/storage/files.h"
#include "common/storage/job_roots.h"
#include "server/output/earlier_run.h"
#include "server/output/job_file_reader.h"
#include "server/output/output_claim.h"

namespace muster {
namespace {

constexpr size_t kMaxRequestIdBytes = 256;
constexpr absl::Duration kWatchInterval = absl::Milliseconds(100);
// A job that saves very often may remove a checkpoint before it has been opened.
constexpr int kOpenAttempts = 5;

// Waits until `done` holds for the job, or the job ends.
absl::Status AwaitJob(Coordinator& coordinator, const std::string& name,
                      absl::FunctionRef<bool(const JobRun&)> done,
                      const Coordinator::Abandoned& abandoned,
                      absl::Duration limit = absl::InfiniteDuration()) {
  return coordinator.Await(
      [&](const Cluster& cluster) {
        const auto run = cluster.FindJob(name);
        return !run.ok() || done(**run) || HasEnded((*run)->job());
      },
      abandoned, limit);
}

absl::StatusOr<Weights> OpenStoredWeights(const v1::Job& job) {
  const bool final = job.state() == v1::Job::SUCCEEDED;
  MUSTER_ASSIGN_OR_RETURN(const bool is_there,
                          final ? OwnsResult(job.spec().output(), job.uid()) : true);
  if (!is_there) {
    return Refused("the model of job ", job.name(), " is no longer in ", job.spec().output());
  }
  if (!final && !job.has_checkpoint()) return Refused("job ", job.name(), " has saved no weights");
  const std::string& folder = final ? job.spec().output() : job.checkpoint().path();
  MUSTER_ASSIGN_OR_RETURN(auto file, SafetensorsFile::Open(JoinPath(folder, layout::kModel)));
  return Weights{std::move(file), final ? job.step() : job.checkpoint().step()};
}

// Unset if no worker has sent them.
absl::StatusOr<std::optional<Weights>> AskWorkersForWeights(
    Coordinator& coordinator, const std::string& name, const Coordinator::Abandoned& abandoned) {
  std::shared_ptr<const LiveWeights::Delivery> delivery;
  int64_t request = 0;
  const auto job = SteerJob(
      coordinator, name,
      [&](JobRun& run) -> absl::Status {
        delivery = coordinator.live_weights().Expect(run.job().uid());
        MUSTER_ASSIGN_OR_RETURN(request, run.RequestWeights());
        return absl::OkStatus();
      },
      [&](const JobRun& run) { return run.HasAnsweredForWeights(request); }, abandoned);
  if (absl::IsFailedPrecondition(job.status())) return std::nullopt;
  MUSTER_RETURN_IF_ERROR(job.status());
  return delivery->Since(request);
}

// So that it can resume on another number of devices. Its workers will name any fault of the files.
void TakePartitionsFromCheckpoint(NewJob& job) {
  if (job.spec.data().has_partitions() || job.spec.resume_from().empty()) return;
  const auto found = FindCheckpoint(job.spec, job.uid, [](const std::string& /*notice*/) {});
  const int partitions =
      found.ok() && *found ? (*found)->manifest.counters().rounds().partitions_size() : 0;
  if (partitions > 0) job.spec.mutable_data()->set_partitions(partitions);
}

}  // namespace

absl::StatusOr<v1::Job> CreateJob(Coordinator& coordinator, const v1::CreateJobRequest& request) {
  if (request.request_id().size() > kMaxRequestIdBytes) {
    return Invalid("request_id: may have at most ", kMaxRequestIdBytes, " bytes");
  }
  NewJob job{.spec = request.spec(), .uid = NewId(), .request_id = request.request_id()};
  std::error_code ignored;
  ResolvePaths(std::filesystem::current_path(ignored), job.spec);
  MUSTER_ASSIGN_OR_RETURN(job.spec, ResolveSpec(std::move(job.spec)));
  // What only workers open is for their roots to admit.
  MUSTER_RETURN_IF_ERROR(AdmitOutput(job.spec));
  if (FilesGoThroughCoordinator(job.spec)) MUSTER_RETURN_IF_ERROR(AdmitModel(job.spec.model()));
  TakePartitionsFromCheckpoint(job);
  MUSTER_ASSIGN_OR_RETURN(job.spec, ResolveSpec(std::move(job.spec)));

  using MaybeJob = absl::StatusOr<std::optional<v1::Job>>;
  MUSTER_ASSIGN_OR_RETURN(auto earlier, coordinator.With([&](Cluster& cluster) -> MaybeJob {
    MUSTER_ASSIGN_OR_RETURN(const JobRun* run, cluster.CheckNewJob(job));
    return run == nullptr ? std::nullopt : std::optional(run->View(0));
  }));
  if (earlier) return *std::move(earlier);
  MUSTER_RETURN_IF_ERROR(CheckOutput(job.spec));
  if (request.validate_only()) {
    v1::Job checked;
    checked.set_name(job.spec.name());
    *checked.mutable_spec() = job.spec;
    return checked;
  }

  MUSTER_RETURN_IF_ERROR(ClaimOutput(job.spec.output(), job.uid));
  auto created = coordinator.With([&](Cluster& cluster) -> absl::StatusOr<v1::Job> {
    MUSTER_ASSIGN_OR_RETURN(const JobRun* run, cluster.CreateJob(job));
    return run->View(0);
  });
  // Another call may have won the race.
  if (!created.ok() || created->uid() != job.uid)
    ReleaseOutput(job.spec.output(), job.uid).IgnoreError();
  return created;
}

absl::StatusOr<v1::Job> GetJob(Coordinator& coordinator, const std::string& name,
                               int64_t after_event) {
  return coordinator.With([&](Cluster& cluster) -> absl::StatusOr<v1::Job> {
    MUSTER_ASSIGN_OR_RETURN(const JobRun* run, cluster.FindJob(name));
    return run->View(after_event);
  });
}

absl::Status WatchJob(Coordinator& coordinator, const std::string& name,
                      absl::FunctionRef<bool(const v1::Job&)> send,
                      const Coordinator::Abandoned& abandoned) {
  int64_t last_event = 0;
  std::string uid;
  std::string last_sent;
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(v1::Job job, GetJob(coordinator, name, last_event));
    if (!uid.empty() && job.uid() != uid)
      return absl::NotFoundError("job " + name + " was deleted");
    uid = job.uid();
    if (job.SerializeAsString() != last_sent && !send(job)) return absl::CancelledError("");
    if (HasEnded(job)) return absl::OkStatus();
    if (!job.events().empty()) last_event = job.events().rbegin()->number();
    job.clear_events();
    last_sent = job.SerializeAsString();
    const absl::Status waited = AwaitJob(
        coordinator, name, [](const JobRun& /*run*/) { return false; }, abandoned, kWatchInterval);
    if (!absl::IsDeadlineExceeded(waited)) MUSTER_RETURN_IF_ERROR(waited);
  }
}

absl::Status ReadJobFile(Coordinator& coordinator, const v1::ReadJobFileRequest& request,
                         absl::FunctionRef<absl::Status(std::string_view)> send) {
  v1::Job job;
  bool output_opened = false;
  MUSTER_RETURN_IF_ERROR(coordinator.With([&](Cluster& cluster) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const JobRun* run, cluster.FindJob(request.name()));
    job = run->job();
    output_opened = run->record().output_opened();
    return absl::OkStatus();
  }));
  return ReadFileOfJob(job, output_opened, request.file(), send);
}

absl::StatusOr<v1::Job> SteerJob(Coordinator& coordinator, const std::string& name,
                                 absl::FunctionRef<absl::Status(JobRun&)> command,
                                 absl::FunctionRef<bool(const JobRun&)> settled,
                                 const Coordinator::Abandoned& abandoned) {
  MUSTER_RETURN_IF_ERROR(
      coordinator.With([&](Cluster& cluster) { return cluster.Steer(name, command); }));
  MUSTER_RETURN_IF_ERROR(AwaitJob(coordinator, name, settled, abandoned));
  return GetJob(coordinator, name);
}

absl::StatusOr<v1::Job> CheckpointJob(Coordinator& coordinator, const std::string& name,
                                      const Coordinator::Abandoned& abandoned) {
  int64_t request = 0;
  std::optional<absl::Status> answer;
  auto job = SteerJob(
      coordinator, name,
      [&](JobRun& run) -> absl::Status {
        MUSTER_ASSIGN_OR_RETURN(request, run.RequestCheckpoint());
        return absl::OkStatus();
      },
      [&](const JobRun& run) {
        answer = run.CheckpointAnswer(request);
        return answer.has_value();
      },
      abandoned);
  if (job.ok() && answer) MUSTER_RETURN_IF_ERROR(*answer);
  return job;
}

absl::StatusOr<Weights> OpenWeights(Coordinator& coordinator, const std::string& name,
                                    const Coordinator::Abandoned& abandoned) {
  MUSTER_ASSIGN_OR_RETURN(auto live, AskWorkersForWeights(coordinator, name, abandoned));
  if (live) return *std::move(live);
  for (int attempt = 1;; ++attempt) {
    const absl::Status saved = CheckpointJob(coordinator, name, abandoned).status();
    MUSTER_ASSIGN_OR_RETURN(const v1::Job job, GetJob(coordinator, name));
    if (!HasEnded(job)) MUSTER_RETURN_IF_ERROR(saved);
    auto weights = OpenStoredWeights(job);
    if (weights.ok() || HasEnded(job) || attempt == kOpenAttempts) return weights;
  }
}

}  // namespace muster
