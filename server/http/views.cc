#include "server/http/views.h"

#include <limits>
#include <map>
#include <ranges>

#include "common/base/status.h"
#include "common/protocol/job_state.h"
#include "server/http/stragglers.h"

namespace muster {
namespace {

using dashboard::v1::JobView;
using dashboard::v1::WorkerView;
using WorkerViews = std::map<std::string, WorkerView>;

constexpr size_t kAll = std::numeric_limits<size_t>::max();

bool IsTraining(const JobRun& run) {
  return run.record().has_running() && !run.record().running().errand();
}

// JobRun::View would copy the spec and the events, which may be large.
v1::Job Summary(const JobRun& run) {
  const v1::Job& job = run.job();
  v1::Job summary;
  summary.set_name(job.name());
  summary.set_state(job.state());
  summary.set_step(job.step());
  summary.set_message(run.message());
  summary.set_generation(job.generation());
  for (const std::string& worker : run.roster() | std::views::keys) summary.add_workers(worker);
  *summary.mutable_progress() = job.progress();
  *summary.mutable_create_time() = job.create_time();
  if (job.has_validation()) {
    v1::Validation& validation = *summary.mutable_validation() = job.validation();
    validation.clear_per_class();
    if (validation.has_ema()) validation.mutable_ema()->clear_per_class();
  }
  if (job.has_checkpoint()) *summary.mutable_checkpoint() = job.checkpoint();
  return summary;
}

JobView ViewOf(const JobRun& run, v1::Job job) {
  JobView view;
  *view.mutable_job() = std::move(job);
  view.set_training(IsTraining(run));
  if (!view.training()) {
    view.mutable_job()->mutable_progress()->clear_examples_per_second();
    view.mutable_job()->mutable_progress()->clear_tokens_per_second();
  }
  view.set_workers_lost(run.workers_lost());
  view.set_checkpoints(run.checkpoints());
  return view;
}

void ByPhase(const TimeSplit::Span& span, google::protobuf::Map<std::string, double>& seconds) {
  for (size_t phase = 0; phase < span.seconds.size(); ++phase) {
    seconds[TimeSplit::kPhases[phase]] = span.seconds[phase];
  }
}

void AddTimes(const JobRun& run, WorkerViews& workers) {
  std::vector<WorkerView*> views;
  std::vector<TimeSplit::Span> recent;
  for (const auto& [name, seat] : run.roster()) {
    const auto found = workers.find(name);
    if (found == workers.end()) continue;  // It has yet to come back after a restart.
    WorkerView& view = *views.emplace_back(&found->second);
    recent.push_back(seat.time_split.recent());
    ByPhase(seat.time_split.total(), *view.mutable_total_seconds());
    ByPhase(recent.back(), *view.mutable_recent_seconds());
    view.set_recent_steps(recent.back().steps);
  }
  if (!IsTraining(run)) return;
  const std::vector<bool> stragglers = FindStragglers(recent);
  for (size_t index = 0; index < views.size(); ++index)
    views[index]->set_straggler(stragglers[index]);
}

WorkerViews PoolOf(const Cluster& cluster) {
  WorkerViews workers;
  for (const v1::Worker& worker : cluster.Workers("", kAll))
    *workers[worker.name()].mutable_worker() = worker;
  return workers;
}

}  // namespace

dashboard::v1::Overview OverviewOf(const Cluster& cluster) {
  dashboard::v1::Overview overview;
  WorkerViews workers = PoolOf(cluster);
  size_t ended = 0;
  for (const auto& [state, count] : cluster.jobs().Counts())
    (*overview.mutable_job_counts())[v1::Job::State_Name(state)] = count;
  for (const JobRun* run : cluster.jobs().InMemory() | std::views::reverse) {
    if (HasEnded(run->job()) && ++ended > JobTable::kRecentEndedJobs) continue;
    *overview.add_jobs() = ViewOf(*run, Summary(*run));
    AddTimes(*run, workers);
  }
  for (WorkerView& view : workers | std::views::values) *overview.add_workers() = std::move(view);
  return overview;
}

absl::StatusOr<dashboard::v1::JobPage> JobPageOf(const Cluster& cluster, const std::string& name) {
  MUSTER_ASSIGN_OR_RETURN(const JobRun* run, cluster.FindJob(name));
  dashboard::v1::JobPage page;
  *page.mutable_job() = ViewOf(*run, run->View(/*after_event=*/0));
  WorkerViews workers = PoolOf(cluster);
  AddTimes(*run, workers);
  for (WorkerView& view : workers | std::views::values) {
    if (view.worker().job() == name) *page.add_workers() = std::move(view);
  }
  return page;
}

}  // namespace muster
