#include "server/core/job_table.h"

#include <ranges>

#include "common/base/status.h"
#include "common/protocol/job_state.h"

namespace muster {

JobRun& JobTable::Add(stored::v1::JobRecord record) {
  last_number_ = record.number();
  by_number_[last_number_] =
      entries_.emplace(record.job().name(), Entry{last_number_, record.request_id()}).first;
  auto& run = in_memory_[last_number_] = std::make_unique<JobRun>(std::move(record), context_);
  live_.push_back(run.get());
  return *run;
}

void JobTable::Remove(const std::string& name) {
  std::erase(live_, FindInMemory(name));
  const int64_t number = entries_.extract(name).mapped().number;
  by_number_.erase(number);
  in_memory_.erase(number);
}

void JobTable::Retire() {
  std::erase_if(live_, [](const JobRun* run) { return HasEnded(run->job()); });
}

void JobTable::Shelve() {
  if (!fetch_) return;
  Retire();
  size_t ended = in_memory_.size() - live_.size();
  for (auto next = in_memory_.begin(); ended > kRecentEndedJobs;) {
    const auto oldest = next++;
    const v1::Job& job = oldest->second->job();
    if (!HasEnded(job)) continue;
    --ended;
    if (context_->effects.changed_jobs.contains(job.name())) continue;
    entries_.at(job.name()).state = job.state();
    in_memory_.erase(oldest);
  }
}

JobRun* JobTable::FindInMemory(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return nullptr;
  const auto run = in_memory_.find(entry->second.number);
  return run == in_memory_.end() ? nullptr : run->second.get();
}

absl::StatusOr<JobRun*> JobTable::Find(const std::string& name) const {
  if (JobRun* run = FindInMemory(name)) return run;
  if (name.empty()) return Invalid("name: required");
  if (!contains(name)) return absl::NotFoundError("no job is named " + name.substr(0, 100));
  MUSTER_ASSIGN_OR_RETURN(stored::v1::JobRecord record, At("job " + name, fetch_(name)));
  auto& run = in_memory_[entries_.at(name).number];
  run = std::make_unique<JobRun>(std::move(record), context_);
  return run.get();
}

absl::StatusOr<JobRun*> JobTable::FindByRequest(const std::string& request_id) const {
  for (const auto& [name, entry] : entries_) {
    if (entry.request_id == request_id) return Find(name);
  }
  return nullptr;
}

absl::StatusOr<std::vector<const JobRun*>> JobTable::Page(int64_t after, size_t count) const {
  std::vector<const JobRun*> page;
  for (auto next = by_number_.upper_bound(after); next != by_number_.end() && page.size() < count;
       ++next) {
    MUSTER_ASSIGN_OR_RETURN(page.emplace_back(), Find(next->second->first));
  }
  return page;
}

std::vector<const JobRun*> JobTable::InMemory() const {
  std::vector<const JobRun*> runs;
  for (const auto& run : in_memory_ | std::views::values) runs.push_back(run.get());
  return runs;
}

std::map<v1::Job::State, int> JobTable::Counts() const {
  std::map<v1::Job::State, int> counts;
  for (const Entry& entry : entries_ | std::views::values) {
    const auto run = in_memory_.find(entry.number);
    ++counts[run == in_memory_.end() ? entry.state : run->second->job().state()];
  }
  return counts;
}

}  // namespace muster
