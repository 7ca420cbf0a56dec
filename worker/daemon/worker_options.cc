#include "worker/daemon/worker_options.h"

#include <unistd.h>

#include <array>
#include <climits>

#include <absl/strings/str_cat.h>

#include "common/machine/flags.h"
#include "common/machine/process.h"
#include "common/net/rpc/rpc.h"
#include "common/observe/flags.h"
#include "common/security/flags.h"

namespace muster {
namespace {

constexpr int kMaxThreads = 1024;

std::string DefaultName() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return absl::StrCat(host.data(), "-", getpid());
}

}  // namespace

void AddWorkerOptions(CLI::App& app, WorkerOptions& options) {
  options.coordinator = kDefaultCoordinator;
  options.name = DefaultName();
  app.set_version_flag("--version", kVersion);
  app.add_option("--coordinator", options.coordinator, "Need not be up yet")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--name", options.name, "Unique in the pool; by default HOSTNAME-PID");
  app.add_option("--devices", options.devices,
                 "Such as cpu,cpu or cuda:0,cuda:1; by default every GPU, or else the cores")
      ->type_name("LIST");
  app.add_option("--threads", options.threads,
                 "For each device's work on the CPU; by default they share the cores")
      ->check(CLI::Range(1, kMaxThreads));
  app.add_flag("--no-cuda-graphs", options.no_cuda_graphs,
               "Launch every kernel by itself, even where a GPU waits for the launches");
  app.add_option(
         "--memory", options.memory_bytes,
         "How much of the host's memory the worker may take, such as 8GiB; by default all that "
         "the container or the machine has")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->check(CLI::PositiveNumber);
  app.add_option("--listen", options.listen, "Where to serve gRPC health, or none")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--http", options.http, "Where to serve /metrics; off by default")
      ->type_name("HOST:PORT");
  app.add_option("--peer-host", options.peer_host,
                 "The address at which other workers reach this one; by default the one that "
                 "routes to the coordinator. A site needs it for transport: direct")
      ->type_name("HOST");
  app.add_option("--private-data", options.private_data,
                 "A file that jobs may train on here, and that never leaves; may be repeated")
      ->type_name("NAME=PATH");
  AddDurationOption(app, "--drain-timeout", options.drain_timeout,
                    "After SIGTERM, exit once the drain has made no progress for this long");
  AddHealthOption(app, options.health_listen);
  AddClientSecurityOptions(app, options.security);
  app.add_option("--reader-token-file", options.reader_token_file,
                 "Holds a token that may read this worker's metrics, as its own may")
      ->type_name("FILE")
      ->group("Security");
  app.add_flag(
         "--trusted-network", options.trusted_network,
         "The network between the workers is private: use NCCL across it, and encrypt nothing")
      ->group("Security");
  AddStorageOptions(app, options.roots);
  AddLogOptions(app, options.log);
}

}  // namespace muster
