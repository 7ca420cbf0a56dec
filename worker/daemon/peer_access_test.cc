#include "worker/daemon/peer_access.h"

#include <atomic>
#include <future>
#include <vector>

#include "common/net/rpc/rpc.h"
#include "common/testing/status_matchers.h"
#include "muster/protocol/v1/worker_service.grpc.pb.h"
#include "worker/comm/gloo/links.h"
#include "worker/comm/testing/memory_store.h"

namespace muster {
namespace {

// Serves the only calls that a Gloo group should make, and counts them.
class CountingRendezvous final : public protocol::v1::WorkerService::Service {
 public:
  grpc::Status AllGather(grpc::ServerContext* /*context*/,
                         const protocol::v1::AllGatherRequest* request,
                         protocol::v1::AllGatherResponse* reply) override {
    ++calls;
    bytes_given += request->value().size();
    const auto values = store_.AllGather(request->key().name(), request->index(), request->count(),
                                         request->value());
    if (values.ok()) reply->mutable_values()->Assign(values->begin(), values->end());
    return ToGrpc(values.status());
  }

  grpc::Status GetSecret(grpc::ServerContext* /*context*/,
                         const protocol::v1::GetSecretRequest* /*request*/,
                         protocol::v1::GetSecretResponse* reply) override {
    ++calls;
    reply->set_secret("secret");
    return grpc::Status::OK;
  }

  std::atomic<int> calls = 0;
  std::atomic<size_t> bytes_given = 0;

 private:
  MemoryStore store_{std::stop_token()};
};

class PeerAccessTest : public testing::Test {
 protected:
  static constexpr int kWorkers = 12;

  // Calls `work` for all workers at once, and returns its results.
  template <typename Work>
  static auto OnAllWorkers(Work work) {
    std::vector<std::future<decltype(work(0))>> running(kWorkers);
    for (int worker = 0; worker < kWorkers; ++worker) {
      running[worker] = std::async(std::launch::async, work, worker);
    }
    std::vector<decltype(work(0))> results(kWorkers);
    for (int worker = 0; worker < kWorkers; ++worker) results[worker] = running[worker].get();
    return results;
  }

  GroupPlan Prepare(int worker, bool trusts_network) const {
    const PeerAccess access({.coordinator = listener.address, .trusted_network = trusts_network},
                            {}, {}, /*has_gpus=*/false, Must(Dial(listener.address, {})));
    GroupPlan plan{.device_counts = std::vector(kWorkers, 1), .worker = worker};
    EXPECT_THAT(access.Prepare("job", {}, plan), IsOk());
    return plan;
  }

  Guard guard = Guard::Open();
  CountingRendezvous rendezvous;
  Listener listener = Must(Listen("127.0.0.1:0", guard, {&rendezvous}));
};

TEST_F(PeerAccessTest, AWorkerJoinsAGlooGroupInTwoCallsAndGivesSixBytesForItsAddress) {
  const auto links = OnAllWorkers(
      [&](int worker) { return ConnectGloo(Prepare(worker, /*trusts_network=*/true)); });
  for (const auto& each : links) EXPECT_THAT(each, IsOk());
  EXPECT_EQ(rendezvous.calls, 2 * kWorkers);
  EXPECT_EQ(rendezvous.bytes_given, (std::string("open").size() + 6) * kWorkers);
}

TEST_F(PeerAccessTest, AWorkerJoinsASubsetInOneMoreCall) {
  const auto links = OnAllWorkers([&](int worker) {
    const GroupPlan all = Prepare(worker, /*trusts_network=*/false);
    GroupPlan third = all;
    third.device_counts.resize(kWorkers / 3);
    third.worker = worker / 3;
    third.store = WithPrefix(all.store, std::to_string(worker % 3) + "/");
    return std::pair{ConnectGloo(all), ConnectGloo(third)};
  });
  for (const auto& [all, third] : links) {
    EXPECT_THAT(all, IsOk());
    EXPECT_THAT(third, IsOk());
  }
  EXPECT_EQ(rendezvous.calls, 3 * kWorkers);
}

TEST_F(PeerAccessTest, AllSealIfOneAsksForSomethingElse) {
  const auto plans =
      OnAllWorkers([&](int worker) { return Prepare(worker, /*trusts_network=*/worker != 5); });
  for (const GroupPlan& plan : plans) EXPECT_EQ(plan.secret, "secret");
  EXPECT_EQ(rendezvous.calls, 2 * kWorkers);
}

}  // namespace
}  // namespace muster
