#include "server/cli/client.h"

#include <chrono>

#include "common/status.h"

namespace muster {
namespace {

constexpr std::chrono::seconds kConnectTime(3);

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address) {
  Client client;
  client.address_ = address;
  MUSTER_ASSIGN_OR_RETURN(client.channel_, At("--coordinator", Dial(address)));
  if (!client.channel_->WaitForConnected(std::chrono::system_clock::now() + kConnectTime)) {
    return client.Explain({grpc::UNAVAILABLE, ""});
  }
  client.jobs_ = v1::JobService::NewStub(client.channel_);
  return client;
}

absl::Status Client::Explain(const grpc::Status& status) const {
  if (status.error_code() != grpc::UNAVAILABLE) return FromGrpc(status);
  return absl::UnavailableError("no coordinator answers at " + address_);
}

}  // namespace muster
