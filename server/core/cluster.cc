#include "server/core/cluster.h"

#include <algorithm>

#include <absl/crc/crc32c.h>

#include "common/base/names.h"
#include "common/base/proto_time.h"
#include "common/base/status.h"
#include "common/protocol/job_state.h"
#include "common/protocol/protocol_version.h"

namespace muster {
namespace {

constexpr size_t kMaxLiveJobs = 1000;
// Workers retry their connection several times within this.
constexpr absl::Duration kMinGrace = absl::Seconds(2);

uint32_t Checksum(const v1::JobSpec& spec) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(spec.SerializeAsString()));
}

}  // namespace

Cluster::Cluster(std::string id, Timeouts timeouts, std::vector<stored::v1::JobRecord> records,
                 absl::Time now, FetchRecord fetch)
    : id_(std::move(id)),
      context_{.timeouts = timeouts, .now = now},
      grace_end_(now + std::max(timeouts.heartbeat, kMinGrace)),
      jobs_(&context_, std::move(fetch)) {
  std::ranges::sort(records, {}, &stored::v1::JobRecord::number);
  for (stored::v1::JobRecord& record : records) {
    const JobRun& run = jobs_.Add(std::move(record));
    for (const auto& [name, seat] : run.roster()) {
      PoolWorker& worker = workers_[name];
      worker = {.last_heard = now, .draining = seat.stored.draining(), .job = run.job().name()};
      worker.hello.set_name(name);
      worker.hello.set_incarnation(seat.stored.incarnation());
      *worker.hello.mutable_devices() = seat.stored.devices();
    }
  }
  Decide();
}

void Cluster::SetTime(absl::Time now) {
  const bool was_frozen = now - context_.now > context_.timeouts.heartbeat / 2;
  context_.now = now;
  if (!was_frozen) return;
  thaw_time_ = now;
  grace_end_ = now + std::max(context_.timeouts.heartbeat, kMinGrace);
  for (JobRun* run : jobs_.live()) run->ForgiveSilence();
}

void Cluster::Conclude() {
  if (has_inputs_) Decide();
}

void Cluster::Decide() {
  has_inputs_ = false;
  jobs_.Retire();
  Schedule(jobs_.live(), workers_,
           [this](const PoolWorker& worker) { return worker.free && JobOf(worker) == nullptr; });
  for (JobRun* run : jobs_.live()) run->Advance();
}

Effects Cluster::TakeEffects() {
  Conclude();
  return std::exchange(context_.effects, {});
}

void Cluster::Tick() {
  std::vector<std::pair<std::string, std::string>> lost;
  for (const auto& [name, worker] : workers_) {
    const absl::Duration silence = context_.now - worker.last_heard;
    if (context_.now < grace_end_ || silence <= context_.timeouts.heartbeat) continue;
    lost.emplace_back(
        name, "silent for " + absl::FormatDuration(absl::Trunc(silence, absl::Milliseconds(100))));
  }
  for (const auto& [name, cause] : lost) Drop(name, cause);
  Decide();
  jobs_.Shelve();
}

absl::Status Cluster::OnHello(const protocol::v1::Hello& hello) {
  MUSTER_RETURN_IF_ERROR(CheckWorkerName(hello.name()));
  if (hello.protocol_version() != kProtocolVersion) {
    const std::string mismatch = VersionMismatch(hello.protocol_version(), kProtocolVersion);
    // It tries again many times a second.
    if (context_.now - last_mismatch_line_ >= absl::Minutes(1)) {
      last_mismatch_line_ = context_.now;
      context_.effects.log.push_back({"refused worker " + hello.name() + ": " + mismatch});
    }
    return absl::UnimplementedError(mismatch);
  }
  if (hello.devices().empty()) return Invalid("worker ", hello.name(), " has no devices");
  if (!hello.coordinator_id().empty() && hello.coordinator_id() != id_) {
    return Refused("this coordinator does not know the job that worker ", hello.name(),
                   " holds: its --state-dir is not the one that the job was created in");
  }
  if (const auto known = workers_.find(hello.name());
      known != workers_.end() && known->second.hello.incarnation() != hello.incarnation()) {
    if (known->second.connected) {
      return absl::AlreadyExistsError(
          absl::StrCat("another worker is named ", hello.name(), "; choose another --name"));
    }
    Drop(hello.name(), "it was restarted");
  }
  PoolWorker& worker = workers_[hello.name()];
  for (JobRun* run : jobs_.live()) {
    if (!run->Readmit(hello)) continue;
    worker.job = run->job().name();
    worker.draining = run->roster().at(hello.name()).stored.draining();
  }
  worker.hello = hello;
  worker.connected = true;
  has_inputs_ = true;
  worker.session_start = worker.last_heard = context_.now;
  context_.effects.log.push_back({"worker " + hello.name() + " connected"});
  return absl::OkStatus();
}

void Cluster::OnReport(const std::string& worker_name, const protocol::v1::Report& report) {
  const auto found = workers_.find(worker_name);
  if (found == workers_.end() || report.sequence() <= found->second.last_report) return;
  PoolWorker& worker = found->second;
  worker.last_report = report.sequence();
  worker.last_heard = context_.now;
  worker.draining |= report.draining();
  worker.free = report.job_uid().empty();
  context_.effects.workers_to_plan.insert(worker_name);
  if (JobRun* run = JobOf(worker)) {
    if (worker.draining) run->Drain(worker_name);
    run->OnReport(worker_name, report);
  }
  has_inputs_ = true;
}

void Cluster::OnDisconnect(const std::string& worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  found->second.connected = false;
  // A worker gives up on a frozen coordinator, and comes back with its state intact.
  if (context_.now < grace_end_ && found->second.session_start < thaw_time_) return;
  Drop(worker, "its connection closed");
}

void Cluster::Drop(const std::string& name, const std::string& cause) {
  if (JobRun* run = JobOf(workers_.at(name))) {
    run->OnContactLost(name, cause);
  } else {
    context_.effects.log.push_back({"worker " + name + " left: " + cause});
  }
  if (workers_.at(name).connected) context_.effects.dropped_workers.emplace_back(name, cause);
  workers_.erase(name);
  has_inputs_ = true;
}

void Cluster::OnOutputDone(const OutputTask& task, const absl::Status& status) {
  // Nothing follows from it, and its job may have to be read from the disk.
  if (std::holds_alternative<OutputTask::Close>(task.work)) return;
  const absl::StatusOr<JobRun*> run = jobs_.Find(task.spec.name());
  if (!run.ok() || (*run)->job().uid() != task.job_uid) return;
  (*run)->OnOutputDone(task, status);
  has_inputs_ = true;
}

JobRun* Cluster::JobOf(const PoolWorker& worker) const {
  JobRun* run = jobs_.FindInMemory(worker.job);
  return run != nullptr && run->roster().contains(worker.hello.name()) ? run : nullptr;
}

std::optional<WorkerPlan> Cluster::PlanFor(const std::string& worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || !found->second.connected) return std::nullopt;
  const JobRun* run = JobOf(found->second);
  WorkerPlan plan = run == nullptr ? WorkerPlan() : run->PlanFor(run->roster().at(worker));
  plan.own.set_sequence(++last_plan_);
  plan.own.set_coordinator_id(id_);
  plan.own.set_protocol_version(kProtocolVersion);
  *plan.own.mutable_heartbeat_timeout() = ToProto(context_.timeouts.heartbeat);
  plan.own.set_exit(run == nullptr && found->second.draining);
  return plan;
}

absl::StatusOr<const JobRun*> Cluster::CheckNewJob(const NewJob& job) const {
  if (!job.request_id.empty()) {
    MUSTER_ASSIGN_OR_RETURN(const JobRun* run, jobs_.FindByRequest(job.request_id));
    if (run != nullptr && run->record().request_crc32c() == Checksum(job.spec)) return run;
    if (run != nullptr) {
      return Invalid("request_id: already created job ", run->job().name(), " from another spec");
    }
  }
  if (jobs_.contains(job.spec.name())) {
    return absl::AlreadyExistsError(
        absl::StrCat("a job named ", job.spec.name(), " exists; delete it or choose another name"));
  }
  for (const JobRun* run : jobs_.live()) {
    if (!HasEnded(run->job()) && run->job().spec().output() == job.spec.output()) {
      return Refused("output: job ", run->job().name(), " is using ", job.spec.output());
    }
  }
  if (jobs_.live().size() >= kMaxLiveJobs) {
    return absl::ResourceExhaustedError(
        absl::StrCat(kMaxLiveJobs, " jobs are queued or running, which is the limit"));
  }
  return nullptr;
}

absl::StatusOr<const JobRun*> Cluster::CreateJob(const NewJob& job) {
  MUSTER_ASSIGN_OR_RETURN(const JobRun* earlier, CheckNewJob(job));
  if (earlier != nullptr) return earlier;
  stored::v1::JobRecord record;
  record.set_number(jobs_.last_number() + 1);
  record.set_request_id(job.request_id);
  record.set_request_crc32c(Checksum(job.spec));
  v1::Job& created = *record.mutable_job();
  created.set_name(job.spec.name());
  created.set_uid(job.uid);
  created.set_state(v1::Job::PENDING);
  *created.mutable_spec() = job.spec;
  *created.mutable_create_time() = ToProto(context_.now);
  context_.effects.changed_jobs.insert(job.spec.name());
  const JobRun& run = jobs_.Add(std::move(record));
  Decide();
  return &run;
}

absl::Status Cluster::DeleteJob(const std::string& name) {
  MUSTER_ASSIGN_OR_RETURN(const JobRun* run, FindJob(name));
  if (!HasEnded(run->job())) return Refused("job ", name, " has not ended; cancel it first");
  jobs_.Remove(name);
  context_.effects.changed_jobs.insert(name);
  return absl::OkStatus();
}

absl::Status Cluster::Steer(const std::string& name,
                            absl::FunctionRef<absl::Status(JobRun&)> command) {
  MUSTER_ASSIGN_OR_RETURN(JobRun * run, jobs_.Find(name));
  MUSTER_RETURN_IF_ERROR(command(*run));
  run->Advance();
  Decide();
  return absl::OkStatus();
}

absl::StatusOr<v1::Worker> Cluster::DrainWorker(const std::string& name) {
  const auto found = workers_.find(name);
  if (found == workers_.end()) return absl::NotFoundError("no worker is named " + name);
  found->second.draining = true;
  context_.effects.workers_to_plan.insert(name);
  if (JobRun* run = JobOf(found->second)) run->Drain(name);
  Decide();
  return ViewOf(found->second);
}

v1::Worker Cluster::ViewOf(const PoolWorker& worker) const {
  v1::Worker view;
  view.set_name(worker.hello.name());
  view.set_address(worker.hello.address());
  *view.mutable_devices() = worker.hello.devices();
  *view.mutable_private_data() = worker.hello.private_data();
  const bool seated = JobOf(worker) != nullptr;
  if (seated) view.set_job(worker.job);
  view.set_state(worker.free && !seated ? v1::Worker::IDLE : v1::Worker::BUSY);
  if (worker.draining) view.set_state(v1::Worker::DRAINING);
  return view;
}

std::vector<v1::Worker> Cluster::Workers(const std::string& after, size_t count) const {
  std::vector<v1::Worker> page;
  for (auto next = workers_.upper_bound(after); next != workers_.end() && page.size() < count;
       ++next) {
    if (next->second.connected) page.push_back(ViewOf(next->second));
  }
  return page;
}

const JobRun* Cluster::FindLive(const std::string& job_uid) const {
  for (const JobRun* run : jobs_.live()) {
    if (run->job().uid() == job_uid) return run;
  }
  return nullptr;
}

}  // namespace muster
