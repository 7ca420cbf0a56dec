// The commands that talk to a running coordinator. Each prints its result on standard output.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "server/cli/client.h"
#include "server/cli/job_arguments.h"

namespace muster {

// What the command line says; each command reads its own part.
struct Arguments {
  std::string coordinator = kDefaultCoordinator;
  SecurityOptions security;
  // The job or the worker that the command is about.
  std::string name;
  std::vector<std::string> names;
  JobArguments job;
  std::vector<std::string> sweeps;
  std::string stage;
  std::optional<int32_t> priority;
  std::vector<std::string> settings;
  int64_t steps = 0;
  std::string file;
  bool overwrite = false;
  bool wait = false;
  bool validate_only = false;
  bool json = false;
};

namespace commands {

absl::Status Submit(const Client& client, const Arguments& arguments);
// Does what Submit does on this machine, and prints the specs. It needs no coordinator.
absl::Status Resolve(const Arguments& arguments);
absl::Status Compare(const Client& client, const Arguments& arguments);
absl::Status Logs(const Client& client, const Arguments& arguments);
absl::Status List(const Client& client, const Arguments& arguments);
absl::Status Status(const Client& client, const Arguments& arguments);
absl::Status Watch(const Client& client, const Arguments& arguments);
absl::Status Pause(const Client& client, const Arguments& arguments);
absl::Status Resume(const Client& client, const Arguments& arguments);
absl::Status Cancel(const Client& client, const Arguments& arguments);
absl::Status Checkpoint(const Client& client, const Arguments& arguments);
absl::Status Update(const Client& client, const Arguments& arguments);
absl::Status Cooldown(const Client& client, const Arguments& arguments);
absl::Status Delete(const Client& client, const Arguments& arguments);
// Streams a job's weights into a safetensors file, which appears only when it is whole.
absl::Status Fetch(const Client& client, const Arguments& arguments);
absl::Status Workers(const Client& client, const Arguments& arguments);
absl::Status Drain(const Client& client, const Arguments& arguments);

}  // namespace commands
}  // namespace muster
