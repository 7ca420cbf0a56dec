#include <memory>
#include <string>
#include <vector>

#include <absl/time/clock.h>
#include <grpcpp/create_channel.h>
#include <gtest/gtest.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "muster/v1/job_service.grpc.pb.h"
#include "server/rpc/coordinator_server.h"

namespace muster {
namespace {

using Stub = v1::JobService::Stub;

class Watcher {
 public:
  explicit Watcher(Stub& jobs) {
    v1::WatchJobRequest request;
    request.set_name("job");
    stream_ = jobs.WatchJob(&context_, request);
  }

  // Returns OK once the watch has begun.
  grpc::StatusCode Begin() {
    v1::Job job;
    return stream_->Read(&job) ? grpc::OK : stream_->Finish().error_code();
  }
  void AwaitServer() { stream_->WaitForInitialMetadata(); }
  void Leave() { context_.TryCancel(); }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<v1::Job>> stream_;
};

class Limits : public testing::Test {
 protected:
  // With a window of one byte, the coordinator cannot finish a write that nobody reads.
  std::unique_ptr<Stub> Connect(bool narrow) const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    if (narrow) {
      arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
      arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1);
    }
    return v1::JobService::NewStub(grpc::CreateCustomChannel(
        server->address(), grpc::InsecureChannelCredentials(), arguments));
  }

  grpc::StatusCode Create(const std::string& label) {
    v1::CreateJobRequest request;
    v1::JobSpec& spec = *request.mutable_spec();
    spec.set_name("job");
    spec.mutable_model()->mutable_linear();
    spec.set_loss(v1::MSE);
    spec.mutable_data()->add_train(folder + "/rows.csv");
    spec.mutable_data()->set_label(label);
    spec.set_epochs(1);
    spec.set_output(folder + "/output");
    grpc::ClientContext context;
    v1::Job job;
    return stub->CreateJob(&context, request, &job).error_code();
  }

  std::string folder = ScratchFolder();
  std::unique_ptr<CoordinatorServer> server =
      Must(CoordinatorServer::Start({.listen = "127.0.0.1:0", .state_dir = folder + "/state"}));
  std::unique_ptr<Stub> stub = Connect(/*narrow=*/false);
};

TEST_F(Limits, WatchersThatNeverReadStallNobodyAndAreCounted) {
  ASSERT_EQ(Create("y"), grpc::OK);
  const auto narrow = Connect(/*narrow=*/true);
  std::vector<std::unique_ptr<Watcher>> stuck(256);
  for (auto& watcher : stuck) watcher = std::make_unique<Watcher>(*narrow);
  for (auto& watcher : stuck) watcher->AwaitServer();
  EXPECT_EQ(Watcher(*stub).Begin(), grpc::RESOURCE_EXHAUSTED);

  v1::CancelJobRequest request;
  request.set_name("job");
  grpc::ClientContext context;
  v1::Job job;
  ASSERT_TRUE(stub->CancelJob(&context, request, &job).ok());
  EXPECT_EQ(job.state(), v1::Job::CANCELLED);
  EXPECT_EQ(Watcher(*stub).Begin(), grpc::RESOURCE_EXHAUSTED);

  stuck.front()->Leave();
  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  while (Watcher(*stub).Begin() != grpc::OK) ASSERT_LT(absl::Now(), deadline);
}

TEST_F(Limits, AMessagePast64MiBIsRefused) {
  EXPECT_EQ(Create(std::string(64 << 20, 'y')), grpc::RESOURCE_EXHAUSTED);
}

}  // namespace
}  // namespace muster
