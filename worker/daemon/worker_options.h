#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/time/time.h>

#include "common/observe/logging.h"
#include "common/security/options.h"
#include "common/storage/flags.h"

namespace muster {

struct WorkerOptions {
  std::string coordinator;
  std::string name;
  std::string devices;
  int threads = 0;
  bool no_cuda_graphs = false;
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
  std::string listen = "127.0.0.1:0";
  std::string http;
  std::string peer_host;
  bool trusted_network = false;
  std::vector<std::string> private_data;
  absl::Duration drain_timeout = absl::Seconds(25);
  std::string health_listen;
  std::string reader_token_file;
  SecurityOptions security;
  Roots roots;
  LogOptions log;
};

// Also fills in the defaults that depend on the machine.
void AddWorkerOptions(CLI::App& app, WorkerOptions& options);

}  // namespace muster
