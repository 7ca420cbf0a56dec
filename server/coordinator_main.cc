#include <cstdio>
#include <filesystem>

#include <CLI/CLI.hpp>
#include <absl/log/absl_log.h>
#include <absl/synchronization/notification.h>

#include "common/base/storage_address.h"
#include "common/machine/flags.h"
#include "common/machine/limits.h"
#include "common/machine/process.h"
#include "common/net/rpc/rpc.h"
#include "common/observe/flags.h"
#include "common/security/flags.h"
#include "common/storage/flags.h"
#include "server/rpc/coordinator_server.h"

namespace muster {
namespace {

constexpr const char* kProgram = "muster-coordinator";

int Main(int argc, char** argv) {
  CoordinatorOptions options{.listen = kDefaultCoordinator};
  Roots roots;
  LogOptions log;
  CLI::App app("Queues training jobs, and decides which workers run them.", kProgram);
  app.set_version_flag("--version", kVersion);
  app.add_option("--listen", options.listen, "Where to serve gRPC; port 0 picks a free one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--http", options.http,
                 "Where to serve the dashboard and /metrics; off by default")
      ->type_name("HOST:PORT");
  app.add_option("--state-dir", options.state_dir, "Where jobs are kept across restarts")
      ->type_name("DIR")
      ->required();
  AddDurationOption(app, "--heartbeat-timeout", options.timeouts.heartbeat,
                    "Drop a worker that is silent for this long");
  AddDurationOption(app, "--stall-timeout", options.timeouts.stall,
                    "Regroup a job that makes no progress for this long");
  AddDurationOption(app, "--rejoin-timeout", options.timeouts.rejoin,
                    "Wait this long for lost workers that may hold a job's only state");
  AddHealthOption(app, options.health_listen);
  AddSecurityOptions(app, options.security,
                     "Lines of ROLE:TOKEN, with the roles reader, operator, worker and worker/NAME",
                     "Demand of each client a certificate from this authority");
  AddStorageOptions(app, roots);
  AddLogOptions(app, log);
  CLI11_PARSE(app, argc, argv);
  if (IsUrl(options.state_dir))
    return ExitStatus(kProgram, absl::InvalidArgumentError("--state-dir: must be a local folder"));
  options.state_dir = std::filesystem::absolute(options.state_dir).lexically_normal();

  static absl::Notification stop;
  HandleStopSignals([](int /*signal*/) {
    if (!stop.HasBeenNotified()) stop.Notify();
  });
  StartLogging(log);
  // Each worker and each live job holds a descriptor.
  RaiseOpenFileLimit();
  if (const absl::Status status = KeepToRoots(roots); !status.ok())
    return ExitStatus(kProgram, status);
  const auto server = CoordinatorServer::Start(options);
  if (!server.ok()) return ExitStatus(kProgram, server.status());
  // Scripts read the ports from these lines.
  std::printf("listening on %s\n", (*server)->address().c_str());
  if (!options.http.empty()) std::printf("dashboard at %s\n", (*server)->http_url().c_str());
  std::fflush(stdout);
  stop.WaitForNotification();
  ABSL_LOG(INFO) << "stopping";
  return 0;
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) { return muster::RunMain(muster::Main, argc, argv); }
