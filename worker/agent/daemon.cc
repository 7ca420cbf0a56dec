#include "worker/agent/daemon.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <thread>

#include <CLI/CLI.hpp>
#include <absl/log/absl_log.h>
#include <absl/random/random.h>
#include <absl/strings/str_join.h>

#include "common/address.h"
#include "common/files.h"
#include "common/flags.h"
#include "common/names.h"
#include "common/process.h"
#include "common/rpc.h"
#include "common/text.h"
#include "worker/agent/agent.h"
#include "worker/agent/coordinator_store.h"
#include "worker/agent/order_client.h"
#include "worker/agent/relay_transport.h"
#include "worker/agent/remote_depot.h"
#include "worker/device/select_backend.h"
#include "worker/loop/serve_jobs.h"

namespace muster {
namespace {

constexpr const char* kProgram = "muster-worker";
constexpr int kMaxThreads = 1024;

struct Options {
  std::string coordinator = kDefaultCoordinator;
  std::string name;
  std::string devices;
  int threads = 0;
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
  std::string listen = "127.0.0.1:0";
  std::string peer_host;
  std::vector<std::string> private_data;
  absl::Duration drain_timeout = absl::Seconds(25);
  bool insecure = false;
  bool quiet = false;
};

void AddOptions(CLI::App& app, Options& options) {
  app.set_version_flag("--version", kVersion);
  app.add_option("--coordinator", options.coordinator, "Need not be up yet")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--name", options.name, "Unique in the pool; by default HOSTNAME-PID");
  app.add_option("--devices", options.devices,
                 "Such as cpu,cpu or cuda:0,cuda:1; by default every GPU, or else the cores")
      ->type_name("LIST");
  app.add_option("--threads", options.threads,
                 "For each CPU device; by default they share the cores")
      ->check(CLI::Range(1, kMaxThreads));
  app.add_option("--memory", options.memory_bytes,
                 "What CPU devices may use for a job's state, such as 8GiB; by default all that "
                 "the container or the machine has")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->check(CLI::PositiveNumber);
  app.add_option("--listen", options.listen, "Where to serve gRPC health, or none")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--peer-host", options.peer_host,
                 "The address at which other workers reach this one; by default the one that "
                 "routes to the coordinator")
      ->type_name("HOST");
  app.add_option("--private-data", options.private_data,
                 "A file that jobs may train on here, and that never leaves; may be repeated")
      ->type_name("NAME=PATH");
  AddDurationOption(app, "--drain-timeout", options.drain_timeout,
                    "After SIGTERM, the longest wait for a step boundary and a checkpoint");
  app.add_flag("--insecure", options.insecure,
               "Allow --listen beyond loopback without credentials");
  app.add_flag("--quiet", options.quiet, "Log only warnings and errors");
}

std::string DefaultName() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return absl::StrCat(host.data(), "-", getpid());
}

absl::StatusOr<Site> SiteOf(const Options& options) {
  Site site{.name = options.name};
  for (const std::string& entry : options.private_data) {
    const size_t equals = entry.find('=');
    if (equals == 0 || equals == std::string::npos || entry.ends_with('=')) {
      return Invalid(entry, " is not NAME=PATH");
    }
    const std::string path = std::filesystem::absolute(entry.substr(equals + 1));
    MUSTER_RETURN_IF_ERROR(OpenFile(path).status());
    if (!site.files.emplace(Printable(entry.substr(0, equals)), path).second) {
      return Invalid(entry.substr(0, equals), " is given twice; a name stands for one file");
    }
  }
  return site;
}

protocol::v1::Hello MakeHello(const Site& site, const Backend& backend,
                              const std::string& address) {
  protocol::v1::Hello hello;
  hello.set_name(site.name);
  for (const auto& [name, path] : site.files) hello.add_private_data(name);
  hello.set_incarnation(absl::Uniform<uint64_t>(absl::BitGen()));
  hello.set_address(address);
  for (const at::Device device : backend.devices()) hello.add_devices(device.str());
  return hello;
}

// A second signal, or a drain that takes too long, ends the worker at once.
void DrainOnSignal(Agent& agent, absl::Duration timeout) {
  HandleStopSignals([&agent, timeout, draining = false](int /*signal*/) mutable {
    if (std::exchange(draining, true)) std::_Exit(1);
    ABSL_LOG(INFO) << "leaving at the next step boundary";
    agent.Drain();
    std::thread([timeout] {
      absl::SleepFor(timeout);
      ABSL_LOG(WARNING) << "leaving now: the drain has taken " << timeout;
      std::_Exit(1);
    }).detach();
  });
}

// Returns only if the worker cannot start.
absl::Status Serve(const Options& options, FaultHook fault_hook) {
  MUSTER_RETURN_IF_ERROR(At("--name", CheckWorkerName(options.name)));
  MUSTER_ASSIGN_OR_RETURN(const Address coordinator,
                          At("--coordinator", ParseAddress(options.coordinator)));
  MUSTER_ASSIGN_OR_RETURN(const auto channel, Dial(options.coordinator));
  // A connection of its own, so that no heartbeat queues behind a model or its gradients.
  MUSTER_ASSIGN_OR_RETURN(const auto bulk, Dial(options.coordinator));
  MUSTER_ASSIGN_OR_RETURN(const auto backend, SelectBackend(options.devices, options.threads));
  MUSTER_ASSIGN_OR_RETURN(const Site site, At("--private-data", SiteOf(options)));
  Listener health;
  if (options.listen != "none") {
    MUSTER_ASSIGN_OR_RETURN(health, Listen(options.listen, options.insecure, {}));
  }
  const protocol::v1::Hello hello = MakeHello(site, *backend, health.address);
  ABSL_LOG(INFO) << "worker " << options.name << " has devices "
                 << absl::StrJoin(hello.devices(), ",") << " and is listening on "
                 << (health.address.empty() ? "no port" : health.address);

  const auto rendezvous = [&](const std::string& job_uid, int64_t generation,
                              GroupPlan& plan) -> absl::Status {
    plan.store = MakeCoordinatorStore(channel, job_uid, generation, plan.abort);
    MUSTER_ASSIGN_OR_RETURN(
        plan.host, options.peer_host.empty() ? LocalHostTowards(coordinator) : options.peer_host);
    return absl::OkStatus();
  };
  const int64_t memory_bytes = backend->shares_memory()
                                   ? std::min(options.memory_bytes, backend->memory_bytes())
                                   : backend->memory_bytes();
  Mailbox mailbox;
  const auto show_activity = [&mailbox] { mailbox.PostActivity(); };
  const WorkerSetup setup{
      .site = site,
      .backend = *backend,
      .memory_bytes = memory_bytes,
      .mailbox = mailbox,
      .rendezvous = rendezvous,
      .connect_relay =
          [&](const std::string& job_uid, int64_t generation, const GroupPlan& plan) {
            return MakeRelayTransport(bulk, job_uid, generation, plan, show_activity);
          },
      .open_remote_depot =
          [&](const protocol::v1::Assignment& seat) {
            return OpenRemoteDepot(bulk, seat, show_activity);
          },
      .connect_orders = std::bind_front(MakeOrderClient, bulk),
      .fault_hook = std::move(fault_hook)};
  Agent agent(channel, options.coordinator, hello, mailbox);
  DrainOnSignal(agent, options.drain_timeout);
  std::thread(ServeJobs, std::cref(setup)).detach();
  const absl::Status status = agent.Run();
  if (status.ok()) ABSL_LOG(INFO) << "drained";
  // Other threads may be deep in a library, so nothing is destroyed. All that counts is on disk.
  std::_Exit(ExitStatus(kProgram, status));
}

}  // namespace

int RunWorkerDaemon(int argc, char** argv, FaultHook fault_hook) {
  Options options{.name = DefaultName()};
  CLI::App app("Trains the jobs that a coordinator gives it.", kProgram);
  AddOptions(app, options);
  CLI11_PARSE(app, argc, argv);
  StartLogging(options.quiet);
  return ExitStatus(kProgram, Serve(options, std::move(fault_hook)));
}

}  // namespace muster
