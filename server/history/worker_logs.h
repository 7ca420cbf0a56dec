#pragma once

#include <filesystem>
#include <span>
#include <string>

#include <absl/synchronization/mutex.h>

#include "muster/v1/job_service.pb.h"
#include "server/core/context.h"

namespace muster {

// What workers have logged about each job, as files of JSON lines in the coordinator's state
// folder. A job's oldest lines go when it has more than a few MiB. Any thread may call it.
class WorkerLogs {
 public:
  explicit WorkerLogs(const std::string& state_dir);

  // A failure to write costs only these lines.
  void Append(std::span<const WorkerLines> batches);
  // Has each line once, though a worker repeats its lines to a coordinator that has restarted.
  v1::GetJobLogResponse Of(const v1::Job& job);
  void Forget(const std::string& job_name);

 private:
  std::filesystem::path NewerFile(const std::string& job_name) const;
  std::filesystem::path OlderFile(const std::string& job_name) const;

  const std::filesystem::path folder_;
  absl::Mutex mutex_;
};

}  // namespace muster
