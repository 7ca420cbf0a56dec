#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <absl/synchronization/mutex.h>

#include "muster/stored/v1/history.pb.h"
#include "server/core/context.h"

namespace muster {

// The curves of all jobs, for the dashboard: one small file for each, in the coordinator's state
// folder. A file that is lost or damaged costs only its curves. Any thread may call it.
class Histories {
 public:
  explicit Histories(const std::string& state_dir);
  ~Histories();

  // Follows the work on a job's output. Saves about once a second, and when training stops.
  void Record(const OutputTask& task);
  stored::v1::History Of(const v1::Job& job);
  void Forget(const std::string& job_name);

 private:
  struct Live {
    stored::v1::History history;
    absl::Time saved = absl::InfinitePast();
  };

  std::filesystem::path PathOf(const std::string& job_name) const;
  stored::v1::History Load(const std::string& job_name, const std::string& job_uid) const;
  void Save(const std::string& job_name, Live& live) const;

  const std::filesystem::path folder_;
  absl::Mutex mutex_;
  std::map<std::string, Live> live_ ABSL_GUARDED_BY(mutex_);  // By job name.
};

}  // namespace muster
