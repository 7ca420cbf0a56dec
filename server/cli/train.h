#pragma once

#include <string>

#include <absl/status/status.h>

#include "server/cli/job_arguments.h"

namespace muster {

inline constexpr int kMaxLocalWorkers = 256;

struct TrainArguments {
  JobArguments job;
  // 0 and "" leave the choice open.
  int workers = 0;
  std::string devices;
  int threads = 0;
  std::string http;
  bool json = false;
};

// Runs one job on a coordinator and workers of its own. CANCELLED if a signal interrupted it.
absl::Status Train(const TrainArguments& arguments);

}  // namespace muster
