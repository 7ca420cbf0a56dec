#include "tests/load/meeting.h"

#include <cstring>
#include <memory>
#include <string>

#include <absl/time/clock.h>

#include "common/net/rpc/rpc.h"

namespace muster::load {
namespace {

using Stub = protocol::v1::WorkerService::Stub;

constexpr size_t kNcclIdBytes = 128;
constexpr size_t kGlooAddressBytes = 6;

// One member's calls. Its id or address starts with the time at which it came, in milliseconds.
class Calls : public std::enable_shared_from_this<Calls> {
 public:
  Calls(Stub& stub, Tally& tally, Meeting meeting)
      : stub_(stub), tally_(tally), meeting_(std::move(meeting)) {}

  void Start() {
    if (meeting_.pattern == Pattern::kGloo) {
      Gather("links", "user 1000", &Calls::GatherAddresses);
    } else if (meeting_.rank == 0) {
      SetId();
    } else {
      GetId();
    }
  }

 private:
  template <typename Request, typename Reply>
  struct Call {
    grpc::ClientContext context;
    Request request;
    Reply reply;
  };
  // What follows a call, given the first member's value.
  using Next = void (Calls::*)(const std::string&);

  template <typename Request, typename Reply>
  std::shared_ptr<Call<Request, Reply>> NewCall(const std::string& key) {
    ++tally_.key_calls;
    auto call = std::make_shared<Call<Request, Reply>>();
    *call->request.mutable_key() = meeting_.scope;
    call->request.mutable_key()->set_name(key);
    return call;
  }

  static std::string OwnValue(size_t bytes) {
    const int64_t now = absl::ToUnixMillis(absl::Now());
    std::string value(bytes, 0);
    std::memcpy(value.data(), &now, kGlooAddressBytes);
    return value;
  }

  void SetId() {
    auto call = NewCall<protocol::v1::SetKeyRequest, protocol::v1::SetKeyResponse>("id");
    call->request.set_value(OwnValue(kNcclIdBytes));
    stub_.async()->SetKey(&call->context, &call->request, &call->reply,
                          [call, self = shared_from_this()](const grpc::Status& status) {
                            if (self->Succeeded(status, call->reply))
                              self->Finish(call->request.value());
                          });
  }

  void GetId() {
    auto call = NewCall<protocol::v1::GetKeyRequest, protocol::v1::GetKeyResponse>("id");
    stub_.async()->GetKey(&call->context, &call->request, &call->reply,
                          [call, self = shared_from_this()](const grpc::Status& status) {
                            if (self->Succeeded(status, call->reply))
                              self->Finish(call->reply.value());
                          });
  }

  void Gather(const std::string& key, const std::string& value, Next next) {
    auto call = NewCall<protocol::v1::AllGatherRequest, protocol::v1::AllGatherResponse>(key);
    call->request.set_index(meeting_.rank);
    call->request.set_count(meeting_.members);
    call->request.set_value(value);
    stub_.async()->AllGather(&call->context, &call->request, &call->reply,
                             [call, next, self = shared_from_this()](const grpc::Status& status) {
                               if (self->Succeeded(status, call->reply))
                                 ((*self).*next)(call->reply.values(0));
                             });
  }

  void GatherAddresses(const std::string& /*wish*/) {
    std::string address = OwnValue(kGlooAddressBytes);
    // Only the first member's time is read, and equal addresses would be sent only once.
    if (meeting_.rank != 0) address.assign(kGlooAddressBytes, static_cast<char>(meeting_.rank));
    Gather("gloo/0/", address, &Calls::Finish);
  }

  // Ends the meeting if the call has failed.
  bool Succeeded(const grpc::Status& status, const google::protobuf::Message& reply) {
    tally_.key_bytes += static_cast<int64_t>(reply.ByteSizeLong());
    if (!status.ok()) meeting_.done(FromGrpc(status));
    return status.ok();
  }

  void Finish(const std::string& first_value) {
    int64_t first_came = 0;
    std::memcpy(&first_came, first_value.data(), kGlooAddressBytes);
    meeting_.done(absl::FromUnixMillis(first_came));
  }

  Stub& stub_;
  Tally& tally_;
  Meeting meeting_;
};

}  // namespace

void Meet(Stub& stub, Tally& tally, Meeting meeting) {
  std::make_shared<Calls>(stub, tally, std::move(meeting))->Start();
}

}  // namespace muster::load
