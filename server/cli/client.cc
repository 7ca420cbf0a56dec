#include "server/cli/client.h"

#include <chrono>

#include "common/base/status.h"
#include "common/net/proxy.h"

namespace muster {
namespace {

constexpr std::chrono::seconds kConnectTime(3);

// A channel tells that only to a call.
std::string WhyUnreachable(Client::Jobs& jobs) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(1));
  v1::ListJobsResponse ignored;
  return jobs.ListJobs(&context, v1::ListJobsRequest(), &ignored).error_message() +
         "; if it demands a certificate, pass --tls-cert and --tls-key from its authority";
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address,
                                       const SecurityOptions& security) {
  MUSTER_ASSIGN_OR_RETURN(const ClientSecrets secrets, ReadClientSecrets(security));
  const ClientCredentials credentials(secrets);
  Client client;
  client.address_ = address;
  MUSTER_ASSIGN_OR_RETURN(client.channel_, At("--coordinator", Dial(address, credentials)));
  client.jobs_ = v1::JobService::NewStub(client.channel_);
  if (client.channel_->WaitForConnected(std::chrono::system_clock::now() + kConnectTime))
    return client;
  const absl::Status silent = client.Explain({grpc::UNAVAILABLE, ""});
  return absl::UnavailableError(absl::StrCat(
      silent.message(), credentials.uses_tls() ? " with TLS: " + WhyUnreachable(*client.jobs_)
                                               : "; if it uses TLS, pass --tls-ca"));
}

absl::Status Client::Explain(const grpc::Status& status) const {
  if (status.error_code() != grpc::UNAVAILABLE) return FromGrpc(status);
  const std::optional<Proxy> proxy =
      ProxyFor(ParseAddress(address_).value_or(Address())).value_or(std::nullopt);
  return absl::UnavailableError(
      absl::StrCat("no coordinator answers at ", address_,
                   proxy ? " through the proxy " + ToString(proxy->address) +
                               " (check HTTPS_PROXY, its password, and NO_PROXY)"
                         : ""));
}

}  // namespace muster
