#include "worker/daemon/send_weights.h"

#include "common/net/rpc/rpc.h"
#include "muster/protocol/v1/parameter_relay.grpc.pb.h"

namespace muster {

absl::Status SendWeights(const std::shared_ptr<grpc::Channel>& channel,
                         const protocol::v1::SendWeightsRequest& first,
                         absl::FunctionRef<absl::Status(Append)> produce) {
  constexpr size_t kPieceBytes = 1 << 20;
  grpc::ClientContext context;
  protocol::v1::SendWeightsResponse reply;
  const auto stub = protocol::v1::RelayService::NewStub(channel);
  const auto stream = stub->SendWeights(&context, &reply);
  bool open = stream->Write(first);
  const absl::Status produced = produce([&](std::string_view bytes) {
    protocol::v1::SendWeightsRequest piece;
    for (size_t start = 0; open && start < bytes.size(); start += kPieceBytes) {
      piece.set_data(bytes.substr(start, kPieceBytes));
      open = stream->Write(piece);
    }
    return open ? absl::OkStatus() : absl::UnavailableError("the call has ended");
  });
  stream->WritesDone();
  absl::Status status = FromGrpc(stream->Finish());
  status.Update(produced);
  return status;
}

}  // namespace muster
