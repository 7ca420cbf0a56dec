#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// What a job has left of its model. Nothing here needs a file outside its output.
struct SavedJob {
  // Without a spec in summary.json, it has only the model, the loss and the label.
  v1::JobSpec spec;
  stored::v1::Preprocessing preprocessing;
  std::string weights_path;
  int64_t step = 0;
};

// `path` is a job's output or one of its checkpoints. `best` picks an output's best checkpoint.
absl::StatusOr<SavedJob> ReadSavedJob(const std::string& path, bool best);

}  // namespace muster
