#include "worker/daemon/peer_access.h"

#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/address.h"
#include "common/base/status.h"
#include "common/net/proxy.h"
#include "common/spec/strategy_kind.h"
#include "muster/protocol/v1/worker_service.grpc.pb.h"
#include "worker/daemon/coordinator_store.h"

namespace muster {
namespace {

constexpr const char* kSealed = "sealed";

// A group goes without the seal only if all members ask for that in the same way. No answer can
// talk a worker that seals out of that.
absl::StatusOr<bool> MustSeal(const std::string& wish, const GroupPlan& plan) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> wishes,
                          plan.store->AllGather("links", plan.worker, plan.workers(), wish));
  return wish == kSealed || std::ranges::count(wishes, wish) != plan.workers();
}

// A token without TLS is a secret only on loopback, which is all that it may cross by default.
bool HasPrivateChannel(const ClientSecrets& secrets) {
  return !secrets.tls.ca.empty() || (!secrets.token.empty() && !secrets.insecure);
}

}  // namespace

PeerAccess::PeerAccess(WorkerOptions options, const ClientSecrets& secrets,
                       protocol::v1::Hello hello, bool has_gpus,
                       std::shared_ptr<grpc::Channel> coordinator)
    : options_(std::move(options)),
      hello_(std::move(hello)),
      has_gpus_(has_gpus),
      seals_(HasPrivateChannel(secrets) && !options_.trusted_network),
      coordinator_(std::move(coordinator)) {}

absl::Status PeerAccess::CheckNccl() const {
  if (!has_gpus_ || options_.trusted_network || options_.security.insecure) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const Address coordinator, ParseAddress(options_.coordinator));
  if (IsLoopback(options_.peer_host.empty() ? coordinator.host : options_.peer_host)) {
    return absl::OkStatus();
  }
  return Refused("NCCL cannot be encrypted, so worker ", options_.name,
                 " trains under ddp and sharded only by itself; on a private network, start it "
                 "with --trusted-network");
}

absl::Status PeerAccess::Check(const v1::JobSpec& spec) const {
  if (spec.workers().max() == 1 || spec.transport() == v1::RELAY) return absl::OkStatus();
  if (!options_.private_data.empty() && options_.peer_host.empty() && !options_.trusted_network) {
    return Refused("transport: site ", options_.name,
                   " talks only to the coordinator; use relay, or have its owner start it with "
                   "--peer-host or --trusted-network");
  }
  if (!Averages(spec)) return At("workers.max", CheckNccl());
  return spec.group().workers() > 1 ? At("group.workers", CheckNccl()) : absl::OkStatus();
}

absl::Status PeerAccess::Prepare(const std::string& job_uid,
                                 const stored::v1::Generation& generation, GroupPlan& plan) const {
  plan.store = MakeCoordinatorStore(coordinator_, job_uid, generation.number(), plan.abort);
  MUSTER_ASSIGN_OR_RETURN(plan.host, OwnHost());
  if (plan.workers() == 1) return absl::OkStatus();
  // An update may have changed the job since this worker took it.
  MUSTER_RETURN_IF_ERROR(Check(generation.spec()));
  const bool uses_nccl = has_gpus_ && !Averages(generation.spec());
  if (uses_nccl) return absl::OkStatus();
  const bool is_private =
      IsLoopback(plan.host) && !options_.security.insecure && !options_.trusted_network;
  const std::string plain = is_private ? absl::StrCat("user ", geteuid()) : "open";
  MUSTER_ASSIGN_OR_RETURN(const bool sealed, MustSeal(seals_ ? kSealed : plain, plan));
  if (sealed) {
    MUSTER_ASSIGN_OR_RETURN(plan.secret, FetchSecret(job_uid, generation.number(), plan.abort));
  }
  plan.own_user_only = !sealed && is_private;
  return absl::OkStatus();
}

absl::StatusOr<std::string> PeerAccess::OwnHost() const {
  if (!options_.peer_host.empty()) return options_.peer_host;
  MUSTER_ASSIGN_OR_RETURN(const Address coordinator, ParseAddress(options_.coordinator));
  // Behind a proxy, the coordinator's name may mean nothing here.
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Proxy> proxy, ProxyFor(coordinator));
  absl::StatusOr<std::string> host = LocalHostTowards(coordinator);
  return host.ok() || !proxy ? host : LocalHostTowards(proxy->address);
}

absl::StatusOr<std::string> PeerAccess::FetchSecret(const std::string& job_uid, int64_t generation,
                                                    const std::stop_token& abort) const {
  protocol::v1::GetSecretRequest request;
  request.set_job_uid(job_uid);
  request.set_generation(generation);
  request.set_worker(hello_.name());
  request.set_incarnation(hello_.incarnation());
  grpc::ClientContext context;
  const std::stop_callback cancel(abort, [&] { context.TryCancel(); });
  protocol::v1::GetSecretResponse reply;
  const grpc::Status status =
      protocol::v1::WorkerService::NewStub(coordinator_)->GetSecret(&context, request, &reply);
  if (status.ok() && !reply.secret().empty()) return reply.secret();
  return absl::AbortedError("the rendezvous failed: " + status.error_message());
}

}  // namespace muster
