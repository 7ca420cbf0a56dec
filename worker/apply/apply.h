// Runs a saved model over every row of a file, on the calling thread. Notices go to standard error.
#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

#include "muster/v1/job.pb.h"
#include "worker/apply/saved_job.h"

namespace muster {

// Says which saved model `muster eval` or `muster predict` is to run, on which file and device.
struct Application {
  SavedJob job;
  std::string data_path;
  // These two are passed to SelectBackend.
  std::string device;
  int threads = 0;
  // 0 for as many rows as a pass of the job had.
  int64_t batch_size = 0;
};

absl::StatusOr<v1::Validation> Evaluate(const Application& application);

// Writes CSV to standard output if `path` is empty. An error leaves `path` as it was.
absl::Status Predict(const Application& application, const std::string& path);

// Returns the fault, if any, of the device that Evaluate or Predict used. It explains their error.
absl::Status CheckDevice();

}  // namespace muster
