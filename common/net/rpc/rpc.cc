#include "common/net/rpc/rpc.h"

#include <absl/log/absl_log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server_builder.h>

#include "common/base/address.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/net/proxy.h"
#include "common/security/server_credentials.h"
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

absl::StatusOr<Listener> Listen(const std::string& address, const Guard& guard,
                                const std::vector<grpc::Service*>& services) {
  MUSTER_RETURN_IF_ERROR(guard.CheckListener("--listen", address));
  MUSTER_ASSIGN_OR_RETURN(Address parsed, ParseAddress(address));
  grpc::EnableDefaultHealthCheckService(true);
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // With port reuse, a second daemon would silently share the first one's port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Frees what a watcher holds, if its machine has vanished.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  // Left to itself, gRPC widens a stream's window until it holds all that a relayed worker sends.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  const absl::Status taken = Refused("cannot listen on ", address,
                                     ": the port is taken, or the address is not this machine's");
  Listener listener;
  if (guard.ServesOwnUserOnly(parsed.host)) {
    listener.own_user_port = OwnUserPort::Bind(parsed, guard, builder);
    if (listener.own_user_port == nullptr) return taken;
  } else {
    builder.AddListeningPort(ToString(parsed), MakeServerCredentials(guard), &parsed.port);
  }
  for (grpc::Service* service : services) builder.RegisterService(service);
  listener.server = builder.BuildAndStart();
  if (listener.server == nullptr) return taken;
  if (listener.own_user_port != nullptr) listener.own_user_port->Start();
  listener.address = ToString(parsed);
  return listener;
}

absl::StatusOr<Listener> ListenForProbes(const std::string& address) {
  if (address.empty()) return Listener();
  MUSTER_RETURN_IF_ERROR(At("--health-listen", ParseAddress(address).status()));
  static const Guard* const open = new Guard(Guard::Open());
  MUSTER_ASSIGN_OR_RETURN(Listener listener, Listen(address, *open, {}));
  ABSL_LOG(INFO) << "serving probes on " << listener.address;
  return listener;
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address,
                                                    const ClientCredentials& credentials) {
  MUSTER_ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 400);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 500);
  // Pings end a connection whose other end has vanished without a word.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC reads only variables in lower case, and would send loopback through the proxy too.
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Proxy> proxy, ProxyFor(parsed));
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, proxy ? 1 : 0);
  if (proxy) arguments.SetString(GRPC_ARG_HTTP_PROXY, proxy->url);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  return credentials.MakeChannel(parsed, arguments);
}

}  // namespace muster
