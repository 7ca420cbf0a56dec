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
constexpr size_t kGlooAddressBytes = 160;

// One member's calls. A key is named by the rank that sets it, and its value starts with the time.
class Calls : public std::enable_shared_from_this<Calls> {
 public:
  Calls(Stub& stub, Tally& tally, Meeting meeting)
      : stub_(stub), tally_(tally), meeting_(std::move(meeting)) {}

  void Start() {
    if (!gloo() && meeting_.rank != 0) return Get();
    auto call = NewCall<protocol::v1::SetKeyRequest, protocol::v1::SetKeyResponse>(meeting_.rank);
    std::string& value = *call->request.mutable_value();
    value.resize(gloo() ? kGlooAddressBytes + sizeof(int64_t) * meeting_.members : kNcclIdBytes);
    std::memcpy(value.data(), &first_came_, sizeof(first_came_));
    stub_.async()->SetKey(
        &call->context, &call->request, &call->reply,
        [call, self = shared_from_this()](const grpc::Status& status) { self->GoOn(status); });
  }

 private:
  template <typename Request, typename Reply>
  struct Call {
    grpc::ClientContext context;
    Request request;
    Reply reply;
  };

  bool gloo() const { return meeting_.pattern == Pattern::kGloo; }

  template <typename Request, typename Reply>
  std::shared_ptr<Call<Request, Reply>> NewCall(int rank) {
    ++tally_.key_calls;
    auto call = std::make_shared<Call<Request, Reply>>();
    *call->request.mutable_key() = meeting_.scope;
    call->request.mutable_key()->set_name(std::to_string(rank));
    return call;
  }

  void Get() {
    const int rank = gets_++ / 2;
    auto call = NewCall<protocol::v1::GetKeyRequest, protocol::v1::GetKeyResponse>(rank);
    stub_.async()->GetKey(&call->context, &call->request, &call->reply,
                          [call, rank, self = shared_from_this()](const grpc::Status& status) {
                            if (status.ok() && rank == 0) {
                              std::memcpy(&self->first_came_, call->reply.value().data(),
                                          sizeof(self->first_came_));
                            }
                            self->GoOn(status);
                          });
  }

  void GoOn(const grpc::Status& status) {
    if (!status.ok()) {
      meeting_.done(FromGrpc(status));
    } else if (gloo() && gets_ < 2 * meeting_.members) {
      Get();
    } else {
      meeting_.done(absl::FromUnixNanos(first_came_));
    }
  }

  Stub& stub_;
  Tally& tally_;
  Meeting meeting_;
  int gets_ = 0;
  int64_t first_came_ = absl::GetCurrentTimeNanos();
};

}  // namespace

void Meet(Stub& stub, Tally& tally, Meeting meeting) {
  std::make_shared<Calls>(stub, tally, std::move(meeting))->Start();
}

}  // namespace muster::load
