#include "worker/daemon/daemon.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include <CLI/CLI.hpp>
#include <absl/log/absl_log.h>
#include <absl/random/random.h>
#include <absl/strings/str_join.h>

#include "common/base/address.h"
#include "common/base/names.h"
#include "common/base/storage_address.h"
#include "common/base/text.h"
#include "common/machine/limits.h"
#include "common/machine/process.h"
#include "common/net/http/http_server.h"
#include "common/net/rpc/rpc.h"
#include "common/observe/logging.h"
#include "common/protocol/protocol_version.h"
#include "common/storage/files.h"
#include "worker/daemon/agent.h"
#include "worker/daemon/order_client.h"
#include "worker/daemon/peer_access.h"
#include "worker/daemon/relay_transport.h"
#include "worker/daemon/remote_job_files.h"
#include "worker/daemon/send_weights.h"
#include "worker/daemon/worker_options.h"
#include "worker/daemon/worker_routes.h"
#include "worker/device/select/select_backend.h"
#include "worker/job/device_faults.h"
#include "worker/job/serve_jobs.h"

namespace muster {
namespace {

constexpr const char* kProgram = "muster-worker";

absl::StatusOr<Site> SiteOf(const WorkerOptions& options) {
  Site site{.name = options.name};
  for (const std::string& entry : options.private_data) {
    const size_t equals = entry.find('=');
    if (equals == 0 || equals == std::string::npos || entry.ends_with('=')) {
      return Invalid(entry, " is not NAME=PATH");
    }
    MUSTER_ASSIGN_OR_RETURN(const std::string path, AbsolutePath(entry.substr(equals + 1)));
    MUSTER_RETURN_IF_ERROR(OpenFile(path).status());
    if (!site.files.emplace(Printable(entry.substr(0, equals)), path).second) {
      return Invalid(entry.substr(0, equals), " is given twice; a name stands for one file");
    }
  }
  return site;
}

// A container has a host name of its own, but shares its machine's kernel.
void DescribePlace(const WorkerOptions& options, protocol::v1::Hello& hello) {
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), *hello.mutable_machine());
  hello.set_host(options.peer_host.empty()
                     ? LocalHostTowards(*ParseAddress(options.coordinator)).value_or("")
                     : options.peer_host);
}

protocol::v1::Hello MakeHello(const Site& site, const Backend& backend,
                              const std::string& address) {
  protocol::v1::Hello hello;
  hello.set_name(site.name);
  for (const auto& [name, path] : site.files) hello.add_private_data(name);
  hello.set_incarnation(absl::Uniform<uint64_t>(absl::BitGen()));
  hello.set_address(address);
  hello.set_protocol_version(kProtocolVersion);
  for (const at::Device device : backend.devices()) hello.add_devices(device.str());
  return hello;
}

// Returns when the worker has done no work for `timeout`.
void AwaitStandstill(Mailbox& mailbox, absl::Duration timeout) {
  constexpr int kLooks = 10;
  int64_t activity = mailbox.activity();
  for (int idle_looks = 0; idle_looks < kLooks;) {
    absl::SleepFor(timeout / kLooks);
    const int64_t before = std::exchange(activity, mailbox.activity());
    idle_looks = activity == before ? idle_looks + 1 : 0;
    // Nobody else can end a step whose peer is gone, and the state is yet to be saved.
    if (idle_looks >= kLooks / 2 && !mailbox.in_contact()) mailbox.AbortGeneration();
  }
}

// A second signal, or a drain that has come to a standstill, ends the worker at once.
void DrainOnSignal(Mailbox& mailbox, absl::Duration timeout) {
  HandleStopSignals([&mailbox, timeout, draining = false](int /*signal*/) mutable {
    if (std::exchange(draining, true)) std::_Exit(1);
    ABSL_LOG(INFO) << "leaving at the next step boundary";
    mailbox.Drain();
    std::thread([&mailbox, timeout] {
      AwaitStandstill(mailbox, timeout);
      ABSL_LOG(WARNING) << "leaving now: the drain has made no progress for " << timeout;
      std::_Exit(1);
    }).detach();
  });
}

// Returns only if the worker cannot start.
absl::Status Serve(const WorkerOptions& options, FaultHook fault_hook) {
  MUSTER_RETURN_IF_ERROR(At("--name", CheckWorkerName(options.name)));
  MUSTER_RETURN_IF_ERROR(At("--coordinator", ParseAddress(options.coordinator).status()));
  MUSTER_ASSIGN_OR_RETURN(const ClientSecrets secrets, ReadClientSecrets(options.security));
  const ClientCredentials credentials(secrets);
  MUSTER_ASSIGN_OR_RETURN(const Guard guard, Guard::ForWorker(secrets, options.reader_token_file));
  MUSTER_ASSIGN_OR_RETURN(const auto channel, Dial(options.coordinator, credentials));
  // A connection of its own, so that no heartbeat queues behind a model or its gradients.
  MUSTER_ASSIGN_OR_RETURN(const auto bulk, Dial(options.coordinator, credentials));
  MUSTER_ASSIGN_OR_RETURN(const auto backend,
                          SelectBackend(options.devices, options.threads, !options.no_cuda_graphs));
  MUSTER_ASSIGN_OR_RETURN(const Site site, At("--private-data", SiteOf(options)));
  MUSTER_RETURN_IF_ERROR(KeepToRoots(options.roots));
  MUSTER_ASSIGN_OR_RETURN(const Listener probes, ListenForProbes(options.health_listen));
  Listener health;
  if (options.listen != "none") {
    MUSTER_ASSIGN_OR_RETURN(health, Listen(options.listen, guard, {}));
  }
  Mailbox mailbox;
  MUSTER_ASSIGN_OR_RETURN(const auto http, HttpServer::Start(options.http, guard,
                                                             WorkerRoutes(options.name, &mailbox)));
  // From here on nothing returns, so the mailbox lasts.
  LogAllAbout([&mailbox] { return mailbox.Summarize().job; });
  protocol::v1::Hello hello = MakeHello(site, *backend, health.address);
  // A site is in no group, and says no more of itself than it must.
  if (site.files.empty()) DescribePlace(options, hello);
  // A site's lines may quote its cells and name its files, so none of them leaves it.
  if (site.files.empty()) {
    CopyLinesTo([&mailbox](const absl::LogEntry& entry) {
      mailbox.PostLogLine(entry.timestamp(), entry.log_severity(), entry.text_message());
    });
  }
  ABSL_LOG(INFO) << "worker " << options.name << " has devices "
                 << absl::StrJoin(hello.devices(), ",") << " and is listening on "
                 << (health.address.empty() ? "no port" : health.address);
  if (http != nullptr) ABSL_LOG(INFO) << "metrics at " << http->url() << "/metrics";

  const PeerAccess peers(options, secrets, hello, !backend->devices().front().is_cpu(), channel);
  if (const absl::Status nccl = peers.CheckNccl(); !nccl.ok()) ABSL_LOG(WARNING) << nccl.message();
  const auto show_activity = [&mailbox] { mailbox.PostActivity(); };
  const WorkerSetup setup{
      .site = site,
      .backend = *backend,
      .host_memory_bytes = std::min(options.memory_bytes, AvailableMemory()),
      .mailbox = mailbox,
      .check_peers = std::bind_front(&PeerAccess::Check, &peers),
      .rendezvous = std::bind_front(&PeerAccess::Prepare, &peers),
      .connect_relay =
          [&](const std::string& job_uid, int64_t generation, const GroupPlan& plan) {
            return MakeRelayTransport(bulk, job_uid, generation, plan, show_activity);
          },
      .open_remote_files =
          [&](const protocol::v1::Assignment& seat) {
            return OpenRemoteJobFiles(bulk, seat, show_activity);
          },
      .send_weights = std::bind_front(SendWeights, bulk),
      .connect_orders = std::bind_front(MakeOrderClient, bulk),
      .fault_hook = std::move(fault_hook)};
  Agent agent(channel, options.coordinator, hello, mailbox);
  DrainOnSignal(mailbox, options.drain_timeout);
  std::thread(ServeJobs, std::cref(setup)).detach();
  const absl::Status status = agent.Run();
  // A worker with a ruined device drains itself, and must not look as if it had been asked to.
  ExitOnDeviceFault(setup);
  if (status.ok()) ABSL_LOG(INFO) << "drained";
  // Other threads may be deep in a library, so nothing is destroyed. All that counts is on disk.
  std::_Exit(ExitStatus(kProgram, status));
}

}  // namespace

int RunWorkerDaemon(int argc, char** argv, FaultHook fault_hook) {
  // Until there is something to drain. A container's first process would otherwise ignore it.
  std::signal(SIGTERM, [](int signal) { std::_Exit(kSignalExitBase + signal); });
  WorkerOptions options;
  CLI::App app("Trains the jobs that a coordinator gives it.", kProgram);
  AddWorkerOptions(app, options);
  CLI11_PARSE(app, argc, argv);
  StartLogging(options.log);
  RaiseOpenFileLimit();
  options.roots.always_confined = !options.private_data.empty();
  return ExitStatus(kProgram, Serve(options, std::move(fault_hook)));
}

}  // namespace muster
