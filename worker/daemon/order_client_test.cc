#include "worker/daemon/order_client.h"

#include <chrono>
#include <string>
#include <vector>

#include <absl/synchronization/mutex.h>
#include <gmock/gmock.h>
#include <grpcpp/create_channel.h>

#include "common/net/rpc/rpc.h"
#include "common/testing/status_matchers.h"
#include "muster/protocol/v1/order_server.grpc.pb.h"

namespace muster {
namespace {

using testing::ElementsAre;

constexpr std::chrono::seconds kPatience(30);

class Recorder final : public protocol::v1::OrderService::Service {
 public:
  grpc::Status Feed(grpc::ServerContext* /*context*/, const protocol::v1::FeedRequest* request,
                    protocol::v1::FeedResponse* /*response*/) override {
    const absl::MutexLock lock(mutex_);
    for (const protocol::v1::Chunk& chunk : request->chunks()) values_.push_back(chunk.values());
    return grpc::Status::OK;
  }

  // The values of all chunks so far, once there are that many.
  std::vector<std::string> Await(size_t count) {
    const auto arrived = [&] {
      mutex_.AssertReaderHeld();
      return values_.size() >= count;
    };
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&arrived), absl::FromChrono(kPatience));
    return values_;
  }

 private:
  absl::Mutex mutex_;
  std::vector<std::string> values_ ABSL_GUARDED_BY(mutex_);
};

class OrderClientTest : public testing::Test {
 protected:
  OrderClientTest() {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    // A server is back well before the channel tries it again.
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 1000);
    channel =
        grpc::CreateCustomChannel(listener.address, grpc::InsecureChannelCredentials(), arguments);
  }

  void StartServer() { listener = Must(Listen(listener.address, guard, {&recorder})); }

  void StopServer() {
    listener.server.reset();
    const auto deadline = std::chrono::system_clock::now() + kPatience;
    for (auto state = channel->GetState(true); state != GRPC_CHANNEL_TRANSIENT_FAILURE;
         state = channel->GetState(true)) {
      ASSERT_TRUE(channel->WaitForStateChange(state, deadline));
    }
  }

  static void Send(OrderLink& link, const std::string& values) {
    protocol::v1::Chunk chunk;
    chunk.set_values(values);
    link.Post(chunk);
    link.Flush();
  }

  Guard guard = Guard::Open();
  Recorder recorder;
  Listener listener = Must(Listen("127.0.0.1:0", guard, {&recorder}));
  std::shared_ptr<grpc::Channel> channel;
};

TEST_F(OrderClientTest, AGenerationThatBeginsBeforeItsChannelIsBackLosesNothing) {
  StopServer();
  StartServer();
  const auto link = MakeOrderClient(channel, "job", /*generation=*/2, /*abort=*/{});
  Send(*link, "first");
  EXPECT_THAT(recorder.Await(1), ElementsAre("first"));
}

TEST_F(OrderClientTest, AnOutageWithinAGenerationDropsTheVectorsButNotTheirRows) {
  const auto link = MakeOrderClient(channel, "job", /*generation=*/1, /*abort=*/{});
  Send(*link, "first");
  StopServer();
  Send(*link, "second");
  StartServer();
  EXPECT_THAT(recorder.Await(2), ElementsAre("first", ""));
}

}  // namespace
}  // namespace muster
