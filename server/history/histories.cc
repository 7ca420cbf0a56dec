#include "server/history/histories.h"

#include <cmath>
#include <fstream>

#include <absl/log/absl_log.h>
#include <absl/time/clock.h>

#include "server/history/curve.h"

namespace muster {
namespace {

using stored::v1::History;

constexpr int kFormatVersion = 1;
constexpr absl::Duration kSaveInterval = absl::Seconds(1);

void Apply(const OutputTask& task, History& history) {
  if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) {
    for (const protocol::v1::StepMetrics& line : log->metrics) {
      Extend(*history.mutable_training(),
             {line.step(), line.time(), line.skipped() ? NAN : line.loss(), line.learning_rate()});
    }
  } else if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work)) {
    if (!handle->note.has_validation()) return;
    const v1::Validation& validation = handle->note.validation();
    Extend(*history.mutable_validation(), {.step = validation.step(), .loss = validation.loss()});
  } else if (const auto* rewind = std::get_if<OutputTask::Rewind>(&task.work)) {
    CutBack(*history.mutable_training(), rewind->step);
    CutBack(*history.mutable_validation(), rewind->step);
  }
}

}  // namespace

Histories::Histories(const std::string& state_dir)
    : folder_(std::filesystem::path(state_dir) / "history") {}

Histories::~Histories() {
  for (auto& [name, live] : live_) Save(name, live);
}

void Histories::Record(const OutputTask& task) {
  const std::string& name = task.spec.name();
  const bool closes = std::holds_alternative<OutputTask::Close>(task.work);
  const absl::MutexLock lock(mutex_);
  // The job may have been deleted by now, and another may have its name.
  if (closes && (!live_.contains(name) || live_[name].history.job_uid() != task.job_uid)) return;
  Live& live = live_[name];
  if (live.history.job_uid() != task.job_uid) live = {Load(name, task.job_uid)};
  Apply(task, live.history);
  const bool training = std::holds_alternative<OutputTask::Log>(task.work) ||
                        std::holds_alternative<OutputTask::Handle>(task.work);
  if (!training || absl::Now() - live.saved >= kSaveInterval) Save(name, live);
  if (closes) live_.erase(name);
}

History Histories::Of(const v1::Job& job) {
  const absl::MutexLock lock(mutex_);
  const auto found = live_.find(job.name());
  const bool live = found != live_.end() && found->second.history.job_uid() == job.uid();
  return live ? found->second.history : Load(job.name(), job.uid());
}

void Histories::Forget(const std::string& job_name) {
  const absl::MutexLock lock(mutex_);
  live_.erase(job_name);
  std::error_code ignored;
  std::filesystem::remove(PathOf(job_name), ignored);
}

std::filesystem::path Histories::PathOf(const std::string& job_name) const {
  return folder_ / (job_name + ".binpb");
}

History Histories::Load(const std::string& job_name, const std::string& job_uid) const {
  History history;
  std::ifstream file(PathOf(job_name), std::ios::binary);
  if (!history.ParseFromIstream(&file) || history.format_version() != kFormatVersion ||
      history.job_uid() != job_uid) {
    history.Clear();
    history.set_format_version(kFormatVersion);
    history.set_job_uid(job_uid);
  }
  return history;
}

// Without a sync, for which the job's output would have to wait.
void Histories::Save(const std::string& job_name, Live& live) const {
  live.saved = absl::Now();
  std::error_code error;
  std::filesystem::create_directory(folder_, error);
  const std::filesystem::path draft = folder_ / ".draft";
  std::ofstream file(draft, std::ios::binary);
  const bool written = live.history.SerializeToOstream(&file) && file.flush();
  if (written) std::filesystem::rename(draft, PathOf(job_name), error);
  if (written && !error) return;
  ABSL_LOG_EVERY_N_SEC(WARNING, 600)
      << "cannot save the dashboard's curves in " << folder_.string();
}

}  // namespace muster
