#include "worker/daemon/coordinator_store.h"

#include "muster/protocol/v1/worker_service.grpc.pb.h"

namespace muster {
namespace {

using Stub = protocol::v1::WorkerService::Stub;

// A KeyStore whose keys are in the coordinator's Rendezvous.
class CoordinatorStore final : public KeyStore {
 public:
  CoordinatorStore(std::unique_ptr<Stub> stub, protocol::v1::Key scope, std::stop_token abort)
      : stub_(std::move(stub)), scope_(std::move(scope)), abort_(std::move(abort)) {}

  absl::Status Set(const std::string& key, const std::string& value) override {
    protocol::v1::SetKeyRequest request;
    request.set_value(value);
    return Call(&Stub::SetKey, key, request).status();
  }

  absl::StatusOr<std::string> Get(const std::string& key) override {
    const auto reply = Call(&Stub::GetKey, key, protocol::v1::GetKeyRequest());
    if (!reply.ok()) return reply.status();
    return reply->value();
  }

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& key, int index, int count,
                                                     const std::string& value) override {
    protocol::v1::AllGatherRequest request;
    request.set_index(index);
    request.set_count(count);
    request.set_value(value);
    const auto reply = Call(&Stub::AllGather, key, request);
    if (!reply.ok()) return reply.status();
    const auto& values = reply->values();
    if (values.size() == 1) return std::vector<std::string>(count, values[0]);
    if (values.size() == count) return std::vector<std::string>(values.begin(), values.end());
    return absl::AbortedError("the rendezvous failed: key " + key +
                              " has too few or too many values");
  }

 private:
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                          Reply*),
                             const std::string& key, Request request) {
    *request.mutable_key() = scope_;
    request.mutable_key()->set_name(key);
    grpc::ClientContext context;
    const std::stop_callback cancel(abort_, [&] { context.TryCancel(); });
    Reply reply;
    const grpc::Status status = ((*stub_).*method)(&context, request, &reply);
    if (!status.ok()) return absl::AbortedError("the rendezvous failed: " + status.error_message());
    return reply;
  }

  std::unique_ptr<Stub> stub_;
  protocol::v1::Key scope_;
  std::stop_token abort_;
};

}  // namespace

std::shared_ptr<KeyStore> MakeCoordinatorStore(const std::shared_ptr<grpc::Channel>& channel,
                                               const std::string& job_uid, int64_t generation,
                                               std::stop_token abort) {
  protocol::v1::Key scope;
  scope.set_job_uid(job_uid);
  scope.set_generation(generation);
  return std::make_shared<CoordinatorStore>(protocol::v1::WorkerService::NewStub(channel),
                                            std::move(scope), std::move(abort));
}

}  // namespace muster
