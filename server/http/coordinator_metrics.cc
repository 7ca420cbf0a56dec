#include "server/http/coordinator_metrics.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "common/observe/scrape.h"
#include "common/protocol/job_state.h"
#include "common/protocol/validation_scores.h"

namespace muster {
namespace {

void AddCounts(const dashboard::v1::Overview& overview, Scrape& scrape) {
  for (int state = v1::Job::PENDING; state <= v1::Job::State_MAX; ++state) {
    const std::string& name = v1::Job::State_Name(state);
    const auto found = overview.job_counts().find(name);
    scrape.Add("muster_jobs", "Jobs that have not been deleted.",
               {{"state", absl::AsciiStrToLower(name)}},
               found == overview.job_counts().end() ? 0 : found->second);
  }
  for (int state = v1::Worker::IDLE; state <= v1::Worker::State_MAX; ++state) {
    scrape.Add("muster_workers", "Connected workers.",
               {{"state", absl::AsciiStrToLower(v1::Worker::State_Name(state))}},
               std::ranges::count_if(overview.workers(), [&](const auto& view) {
                 return view.worker().state() == state;
               }));
  }
}

void AddJob(const dashboard::v1::JobView& view, Scrape& scrape) {
  const v1::Job& job = view.job();
  const v1::Progress& progress = job.progress();
  // Prometheus has its own use for the label "job".
  const Scrape::Labels labels = {{"job_name", job.name()}};
  const auto add = [&](const std::string& name, const char* help, auto value) {
    scrape.Add(name, help, labels, value);
  };
  for (const v1::Job::State state : {v1::Job::PENDING, v1::Job::RUNNING, v1::Job::PAUSED}) {
    scrape.Add("muster_job_state", "1 for the state that the job is in.",
               {labels[0], {"state", absl::AsciiStrToLower(v1::Job::State_Name(state))}},
               job.state() == state);
  }
  add("muster_job_training", "1 while a generation does steps.", view.training());
  add("muster_job_step", "Steps done. A rollback lowers it.", job.step());
  add("muster_job_generation", "Rises with each change of workers or settings.", job.generation());
  add("muster_job_workers", "Workers that serve the job.", job.workers_size());
  add("muster_job_examples_per_second", "Throughput while in steps; 0 when not training.",
      progress.examples_per_second());
  add("muster_job_tokens_per_second", "The same in tokens; 0 unless rows are sequences of them.",
      progress.tokens_per_second());
  add("muster_job_skipped_steps", "Steps whose gradient was not finite.", progress.skipped_steps());
  add("muster_job_workers_lost_total", "Workers that the job has lost.", view.workers_lost());
  add("muster_job_checkpoints_total", "Checkpoints committed.", view.checkpoints());
  if (progress.total_steps() > 0) {
    add("muster_job_final_step", "The step at which the job will end.", progress.total_steps());
  }
  if (job.step() > progress.skipped_steps()) {
    add("muster_job_loss", "Of the latest step that was not skipped.", progress.loss());
  }
  if (job.has_validation()) {
    for (const auto& [name, value] : ScoresOf(job.validation()))
      add("muster_job_validation_" + name, "Of the latest validation.", value);
  }
  if (job.validation().has_ema()) {
    for (const auto& [name, value] : ScoresOf(job.validation().ema()))
      add("muster_job_validation_ema_" + name, "Of the average of the weights.", value);
  }
  if (progress.has_goodput()) {
    add("muster_job_goodput", "The share of the time since the first step in steps that count.",
        progress.goodput());
  }
  if (job.has_checkpoint()) {
    add("muster_job_checkpoint_step", "The step of the newest checkpoint.",
        job.checkpoint().step());
  }
}

void AddSeat(const dashboard::v1::WorkerView& view, Scrape& scrape) {
  const Scrape::Labels labels = {{"job_name", view.worker().job()},
                                 {"worker", view.worker().name()}};
  scrape.Add("muster_job_straggler", "1 if the job's other workers wait for this one.", labels,
             view.straggler());
  for (const auto& [phase, seconds] : view.total_seconds()) {
    scrape.Add("muster_job_phase_seconds_total",
               "Where the worker's first device spends its steps.",
               {labels[0], labels[1], {"phase", phase}}, seconds);
  }
}

}  // namespace

Page CoordinatorMetrics(const dashboard::v1::Overview& overview) {
  Scrape scrape;
  AddCounts(overview, scrape);
  for (const dashboard::v1::JobView& view : overview.jobs()) {
    if (!HasEnded(view.job())) AddJob(view, scrape);
  }
  for (const dashboard::v1::WorkerView& view : overview.workers()) {
    if (!view.worker().job().empty()) AddSeat(view, scrape);
  }
  return scrape.ToPage();
}

}  // namespace muster
