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
  // Set to use the average of the weights in a checkpoint. That file has the trained parameters,
  // each under its name and kAverageSuffix.
  std::string average_path;
  int64_t step = 0;
};

struct WeightsChoice {
  // An output's best checkpoint.
  bool best = false;
  // The average of the weights.
  bool ema = false;
};

// `path` is a job's output or one of its checkpoints.
absl::StatusOr<SavedJob> ReadSavedJob(const std::string& path, WeightsChoice choice);

}  // namespace muster
