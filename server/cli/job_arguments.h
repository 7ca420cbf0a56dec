#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// In place of a job file's name. Such a job's relative paths start at the current folder.
inline constexpr std::string_view kStandardInput = "-";

// A job file, and the flags that change it.
struct JobArguments {
  std::string file;
  std::vector<std::string> settings;
  std::string output;
  std::string resume_from;
  bool overwrite = false;
};

// Paths in flags start at the current folder. Only `output` gets a default. A job with
// `model.pretrained` is prepared, which can take minutes.
absl::StatusOr<v1::JobSpec> ReadJob(const JobArguments& arguments);

}  // namespace muster
