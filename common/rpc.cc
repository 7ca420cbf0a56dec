#include "common/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include "common/address.h"
#include "common/status.h"
#include "common/text.h"
#include "grpc/health/v1/health.pb.h"

namespace muster {
namespace {

constexpr int kMaxMessageBytes = 64 << 20;
constexpr int kWindowBytes = 2 << 20;

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Printable(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::Status CheckListenAddress(const std::string& address, bool insecure) {
  MUSTER_ASSIGN_OR_RETURN(const Address parsed, At("--listen", ParseAddress(address)));
  if (!insecure && !IsLoopback(parsed.host)) {
    return Refused(address,
                   " can be reached from other machines, and anyone who reaches it can "
                   "run jobs and read files as this user; pass --insecure to allow that");
  }
  return absl::OkStatus();
}

absl::StatusOr<Listener> Listen(const std::string& address, bool insecure,
                                const std::vector<grpc::Service*>& services) {
  MUSTER_RETURN_IF_ERROR(CheckListenAddress(address, insecure));
  MUSTER_ASSIGN_OR_RETURN(Address parsed, ParseAddress(address));
  grpc::EnableDefaultHealthCheckService(true);
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // With port reuse, a second daemon would silently share the first one's port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Left to itself, gRPC widens a stream's window until it holds all that a relayed worker sends.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddListeningPort(ToString(parsed), grpc::InsecureServerCredentials(), &parsed.port);
  for (grpc::Service* service : services) builder.RegisterService(service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return Refused("cannot listen on ", address,
                   ": the port is taken, or the address is not this machine's");
  }
  return Listener{std::move(server), ToString(parsed)};
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address) {
  MUSTER_ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 400);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 500);
  // Pings end a connection whose other end has vanished without a word.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  return grpc::CreateCustomChannel(ToString(parsed), grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace muster
