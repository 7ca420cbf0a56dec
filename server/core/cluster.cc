#include "server/core/cluster.h"

#include <algorithm>
#include <ranges>

#include <absl/crc/crc32c.h>

#include "common/job_state.h"
#include "common/names.h"
#include "common/proto_time.h"
#include "common/status.h"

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
                 absl::Time now)
    : id_(std::move(id)),
      context_{.timeouts = timeouts, .now = now},
      grace_end_(now + std::max(timeouts.heartbeat, kMinGrace)) {
  std::ranges::sort(records, {}, &stored::v1::JobRecord::number);
  for (stored::v1::JobRecord& record : records) {
    const JobRun& run = AddJob(std::move(record));
    for (const auto& [name, seat] : run.roster()) {
      Worker& worker = workers_[name];
      worker = {.last_heard = now, .draining = seat.stored.draining(), .job = run.job().name()};
      worker.hello.set_name(name);
      worker.hello.set_incarnation(seat.stored.incarnation());
      *worker.hello.mutable_devices() = seat.stored.devices();
    }
  }
  Schedule();
}

JobRun& Cluster::AddJob(stored::v1::JobRecord record) {
  last_job_number_ = record.number();
  auto& run = jobs_[record.job().name()];
  run = std::make_unique<JobRun>(std::move(record), &context_);
  jobs_by_number_[last_job_number_] = run.get();
  live_jobs_.push_back(run.get());
  return *run;
}

void Cluster::SetTime(absl::Time now) {
  const bool was_frozen = now - context_.now > context_.timeouts.heartbeat / 2;
  context_.now = now;
  if (!was_frozen) return;
  thaw_time_ = now;
  grace_end_ = now + std::max(context_.timeouts.heartbeat, kMinGrace);
  for (JobRun* run : live_jobs_) run->ForgiveSilence();
}

Effects Cluster::TakeEffects() { return std::exchange(context_.effects, {}); }

void Cluster::Tick() {
  std::vector<std::pair<std::string, std::string>> lost;
  for (const auto& [name, worker] : workers_) {
    const absl::Duration silence = context_.now - worker.last_heard;
    if (context_.now < grace_end_ || silence <= context_.timeouts.heartbeat) continue;
    lost.emplace_back(
        name, "silent for " + absl::FormatDuration(absl::Trunc(silence, absl::Milliseconds(100))));
  }
  for (const auto& [name, cause] : lost) Drop(name, cause);
  Schedule();
}

absl::Status Cluster::OnHello(const protocol::v1::Hello& hello) {
  MUSTER_RETURN_IF_ERROR(CheckWorkerName(hello.name()));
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
  Worker& worker = workers_[hello.name()];
  worker.hello = hello;
  worker.connected = true;
  worker.session_start = worker.last_heard = context_.now;
  context_.effects.log.push_back({"worker " + hello.name() + " connected"});
  return absl::OkStatus();
}

void Cluster::OnReport(const std::string& worker_name, const protocol::v1::Report& report) {
  const auto found = workers_.find(worker_name);
  if (found == workers_.end() || report.sequence() <= found->second.last_report) return;
  Worker& worker = found->second;
  worker.last_report = report.sequence();
  worker.last_heard = context_.now;
  worker.draining |= report.draining();
  const bool became_free = report.job_uid().empty() && !worker.free;
  worker.free = report.job_uid().empty();
  context_.effects.workers_to_plan.insert(worker_name);
  if (JobRun* run = JobOf(worker)) {
    if (worker.draining) run->Drain(worker_name);
    run->OnReport(worker_name, report);
    run->Advance();
  } else if (became_free) {
    Schedule();
  }
}

void Cluster::OnDisconnect(const std::string& worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  found->second.connected = false;
  // A worker gives up on a frozen coordinator, and comes back with its state intact.
  if (context_.now < grace_end_ && found->second.session_start < thaw_time_) return;
  Drop(worker, "its connection closed");
  Schedule();
}

void Cluster::Drop(const std::string& name, const std::string& cause) {
  if (JobRun* run = JobOf(workers_.at(name))) {
    run->OnWorkerLost(name, cause);
    run->Advance();
  } else {
    context_.effects.log.push_back({"worker " + name + " left: " + cause});
  }
  if (workers_.at(name).connected) context_.effects.dropped_workers.emplace_back(name, cause);
  workers_.erase(name);
}

void Cluster::OnOutputDone(const OutputTask& task, const absl::Status& status) {
  const auto found = jobs_.find(task.spec.name());
  if (found == jobs_.end() || found->second->job().uid() != task.job_uid) return;
  found->second->OnOutputDone(task, status);
  found->second->Advance();
}

JobRun* Cluster::JobOf(const Worker& worker) const {
  const auto found = jobs_.find(worker.job);
  const bool seated = found != jobs_.end() && found->second->roster().contains(worker.hello.name());
  return seated ? found->second.get() : nullptr;
}

std::optional<protocol::v1::Plan> Cluster::PlanFor(const std::string& worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || !found->second.connected) return std::nullopt;
  protocol::v1::Plan plan;
  plan.set_sequence(++last_plan_);
  plan.set_coordinator_id(id_);
  *plan.mutable_heartbeat_timeout() = ToProto(context_.timeouts.heartbeat);
  if (const JobRun* run = JobOf(found->second)) {
    *plan.mutable_assignment() = run->AssignmentFor(run->roster().at(worker));
  } else {
    plan.set_exit(found->second.draining);
  }
  return plan;
}

// Jobs that hold workers but too few come first, then queued jobs from the oldest, then growth.
void Cluster::Schedule() {
  std::erase_if(live_jobs_, [](const JobRun* run) { return HasEnded(run->job()); });
  std::vector<Worker*> idle;
  std::vector<Worker*> pool;
  for (Worker& worker : workers_ | std::views::values) {
    if (!worker.connected || worker.draining) continue;
    pool.push_back(&worker);
    if (worker.free && JobOf(worker) == nullptr) idle.push_back(&worker);
  }
  for (JobRun* run : live_jobs_) {
    if (run->roster().empty()) continue;
    // No other worker can stand in for a site that has come back.
    const bool of_sites = run->job().spec().data().has_private_();
    Give(*run, of_sites ? run->WorkersWanted() : run->WorkersNeeded(), idle);
    if (run->WorkersNeeded() > 0) ReclaimFor(*run);
  }
  // The job that is waiting for its turn.
  std::string first_in_line;
  for (JobRun* run : live_jobs_) {
    const int needed = run->WorkersNeeded();
    if (needed == 0 || !run->roster().empty()) continue;
    std::map<std::string_view, std::vector<Worker*>> by_kind;
    for (Worker* worker : idle) {
      if (first_in_line.empty() && run->Accepts(worker->hello)) {
        by_kind[DeviceKind(worker->hello.devices(0))].push_back(worker);
      }
    }
    std::vector<Worker*> offer;
    for (auto& workers : by_kind | std::views::values) {
      // "cuda" comes after "cpu", and wins if it is enough.
      if (std::ssize(workers) >= std::min<int64_t>(needed, std::ssize(offer))) offer = workers;
    }
    std::set<std::string> offered;
    for (const Worker* worker : offer) offered.insert(worker->hello.name());
    run->SetPlaceInQueue(std::move(offered), first_in_line);
    const auto will_be_free = [&](const Worker* worker) {
      return (!worker->free || JobOf(*worker) != nullptr) && run->Accepts(worker->hello);
    };
    if (std::ssize(offer) >= needed) {
      Give(*run, needed, offer);
      std::erase_if(idle, [&](const Worker* worker) { return JobOf(*worker) != nullptr; });
    } else if (first_in_line.empty() &&
               needed <= std::ranges::count_if(pool, will_be_free) + std::ssize(offer)) {
      // Its turn will come, and smaller jobs must not starve it. One that the pool could never
      // hold blocks nobody.
      first_in_line = run->job().name();
    }
  }
  for (JobRun* run : live_jobs_) {
    if (first_in_line.empty() && !run->roster().empty()) Give(*run, run->WorkersWanted(), idle);
    run->Advance();
  }
}

// Jobs that each hold too few workers would otherwise wait for each other for ever.
void Cluster::ReclaimFor(const JobRun& needy) {
  std::vector<JobRun*> donors;
  int64_t missing = needy.WorkersNeeded();
  for (JobRun* younger : live_jobs_ | std::views::reverse) {
    if (younger == &needy || missing <= 0) break;
    if (younger->WorkersNeeded() == 0) continue;
    const int64_t usable =
        std::ranges::count_if(younger->roster() | std::views::values, [&](const Seat& seat) {
          return !seat.leaving() && needy.Accepts(workers_.at(seat.worker()).hello);
        });
    if (usable > 0) donors.push_back(younger);
    missing -= usable;
  }
  if (missing > 0) return;
  for (JobRun* donor : donors) donor->Yield();
}

void Cluster::Give(JobRun& run, int count, std::vector<Worker*>& idle) {
  std::vector<Worker*> left;
  for (Worker* worker : idle) {
    if (count > 0 && run.Accepts(worker->hello)) {
      --count;
      worker->job = run.job().name();
      run.AddSeat(worker->hello);
    } else {
      left.push_back(worker);
    }
  }
  idle = std::move(left);
}

absl::StatusOr<const JobRun*> Cluster::CheckNewJob(const NewJob& job) const {
  if (!job.request_id.empty()) {
    for (const JobRun* run : jobs_by_number_ | std::views::values) {
      if (run->record().request_id() != job.request_id) continue;
      if (run->record().request_crc32c() == Checksum(job.spec)) return run;
      return Invalid("request_id: already created job ", run->job().name(), " from another spec");
    }
  }
  if (jobs_.contains(job.spec.name())) {
    return absl::AlreadyExistsError(
        absl::StrCat("a job named ", job.spec.name(), " exists; delete it or choose another name"));
  }
  for (const JobRun* run : live_jobs_) {
    if (!HasEnded(run->job()) && run->job().spec().output() == job.spec.output()) {
      return Refused("output: job ", run->job().name(), " is using ", job.spec.output());
    }
  }
  if (live_jobs_.size() >= kMaxLiveJobs) {
    return absl::ResourceExhaustedError(
        absl::StrCat(kMaxLiveJobs, " jobs are queued or running, which is the limit"));
  }
  return nullptr;
}

absl::StatusOr<const JobRun*> Cluster::CreateJob(const NewJob& job) {
  MUSTER_ASSIGN_OR_RETURN(const JobRun* earlier, CheckNewJob(job));
  if (earlier != nullptr) return earlier;
  stored::v1::JobRecord record;
  record.set_number(last_job_number_ + 1);
  record.set_request_id(job.request_id);
  record.set_request_crc32c(Checksum(job.spec));
  v1::Job& created = *record.mutable_job();
  created.set_name(job.spec.name());
  created.set_uid(job.uid);
  created.set_state(v1::Job::PENDING);
  *created.mutable_spec() = job.spec;
  *created.mutable_create_time() = ToProto(context_.now);
  context_.effects.changed_jobs.insert(job.spec.name());
  const JobRun& run = AddJob(std::move(record));
  Schedule();
  return &run;
}

absl::Status Cluster::DeleteJob(const std::string& name) {
  MUSTER_ASSIGN_OR_RETURN(const JobRun* run, FindJob(name));
  if (!HasEnded(run->job())) return Refused("job ", name, " has not ended; cancel it first");
  std::erase(live_jobs_, run);
  jobs_by_number_.erase(run->record().number());
  jobs_.erase(name);
  context_.effects.changed_jobs.insert(name);
  return absl::OkStatus();
}

absl::Status Cluster::Steer(const std::string& name,
                            absl::FunctionRef<absl::Status(JobRun&)> command) {
  MUSTER_RETURN_IF_ERROR(FindJob(name).status());
  JobRun& run = *jobs_.at(name);
  MUSTER_RETURN_IF_ERROR(command(run));
  run.Advance();
  Schedule();
  return absl::OkStatus();
}

absl::StatusOr<v1::Worker> Cluster::DrainWorker(const std::string& name) {
  const auto found = workers_.find(name);
  if (found == workers_.end()) return absl::NotFoundError("no worker is named " + name);
  found->second.draining = true;
  context_.effects.workers_to_plan.insert(name);
  if (JobRun* run = JobOf(found->second)) run->Drain(name);
  Schedule();
  return ViewOf(found->second);
}

absl::StatusOr<const JobRun*> Cluster::FindJob(const std::string& name) const {
  const auto found = jobs_.find(name);
  if (name.empty()) return Invalid("name: required");
  if (found == jobs_.end()) return absl::NotFoundError("no job is named " + name.substr(0, 100));
  return found->second.get();
}

std::vector<const JobRun*> Cluster::Jobs(int64_t after, size_t count) const {
  std::vector<const JobRun*> page;
  for (auto next = jobs_by_number_.upper_bound(after);
       next != jobs_by_number_.end() && page.size() < count; ++next) {
    page.push_back(next->second);
  }
  return page;
}

v1::Worker Cluster::ViewOf(const Worker& worker) const {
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
  const auto found =
      std::ranges::find(live_jobs_, job_uid, [](const JobRun* run) { return run->job().uid(); });
  return found == live_jobs_.end() ? nullptr : *found;
}

int64_t Cluster::LiveGeneration(const std::string& job_uid) const {
  const JobRun* run = FindLive(job_uid);
  return run == nullptr ? 0 : run->record().running().number();
}

}  // namespace muster
