#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/dataset.h"

namespace muster {

// A job's data. The same files and spec give the same bits on every worker.
struct JobData {
  // At least one row, in file order, without the held-out ones.
  std::unique_ptr<Dataset> train;
  // Null if the job has no validation rows.
  std::unique_ptr<Dataset> validation;
  // How many rows of `train` came from each file.
  std::vector<int64_t> rows_per_file;
  // For each row of `train`, its number in the training files. Empty if none was held out.
  std::vector<int64_t> source_rows;
  stored::v1::Preprocessing preprocessing;
  // Of the training rows as the model sees them, whatever the format of their files.
  uint32_t crc32c = 0;
  // What the job's owner should know, such as the blanks that were filled.
  std::vector<std::string> notices;
};

// Reads the files of `spec.data()`. An error names the file, the place in it and the way out.
absl::StatusOr<JobData> LoadJobData(const v1::JobSpec& spec);

}  // namespace muster
