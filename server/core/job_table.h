#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "server/core/context.h"
#include "server/core/job_run.h"

namespace muster {

// Reads a job's record back from where it was stored.
using FetchRecord = std::function<absl::StatusOr<stored::v1::JobRecord>(const std::string& name)>;

// All jobs that have not been deleted. Of those that ended long ago it keeps only an index, and
// fetches one when it is asked for. So a pointer to an ended job lasts until the next `Shelve`.
class JobTable {
 public:
  // How many ended jobs stay in memory: those that were created last.
  static constexpr size_t kRecentEndedJobs = 100;

  // Without `fetch`, all jobs stay in memory.
  JobTable(Context* context, FetchRecord fetch) : context_(context), fetch_(std::move(fetch)) {}

  // The record's number must be above that of every other job.
  JobRun& Add(stored::v1::JobRecord record);
  void Remove(const std::string& name);
  // Takes the jobs that have ended off `live()`.
  void Retire();
  // Every change that is no longer among the context's effects must have been stored.
  void Shelve();

  bool contains(const std::string& name) const { return entries_.contains(name); }
  absl::StatusOr<JobRun*> Find(const std::string& name) const;
  // Null unless the job is in memory, as every job with a seat is.
  JobRun* FindInMemory(const std::string& name) const;
  // Null if no job was created with this id.
  absl::StatusOr<JobRun*> FindByRequest(const std::string& request_id) const;
  // Up to `count` jobs whose numbers are above `after`. All lists have the oldest first.
  absl::StatusOr<std::vector<const JobRun*>> Page(int64_t after, size_t count) const;
  std::vector<const JobRun*> InMemory() const;
  const std::vector<JobRun*>& live() const { return live_; }
  std::map<v1::Job::State, int> Counts() const;
  int64_t last_number() const { return last_number_; }

 private:
  struct Entry {
    int64_t number;
    std::string request_id;
    // Counts only while the job is not in memory.
    v1::Job::State state;
  };
  using Entries = std::map<std::string, Entry>;

  Context* context_;
  FetchRecord fetch_;
  Entries entries_;
  std::map<int64_t, Entries::iterator> by_number_;
  // By number.
  mutable std::map<int64_t, std::unique_ptr<JobRun>> in_memory_;
  std::vector<JobRun*> live_;
  int64_t last_number_ = 0;
};

}  // namespace muster
