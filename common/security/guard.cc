#include "common/security/guard.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "common/base/address.h"
#include "common/base/status.h"
#include "common/security/secret_file.h"

namespace muster {
namespace {

// The roles that would do, if `role` does not; or else null.
const char* RolesLacking(Role role, Access access) {
  if (access == Access::kRead && role == Role::kWorker) return "reader or operator";
  if (access == Access::kOperate && role != Role::kOperator) return "operator";
  if (access == Access::kWork && role != Role::kWorker) return "worker";
  return nullptr;
}

absl::StatusOr<TokenTable> ReadTable(const std::string& path) {
  if (path.empty()) return TokenTable();
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(path));
  return At(path, TokenTable::Parse(text));
}

}  // namespace

Guard Guard::Open() {
  Guard guard;
  guard.insecure_ = true;
  return guard;
}

absl::StatusOr<Guard> Guard::ForCoordinator(const SecurityOptions& options) {
  if (!options.tls.ca.empty() && options.tls.cert.empty()) {
    return Invalid("--tls-ca checks clients' certificates, and needs --tls-cert and --tls-key");
  }
  Guard guard;
  guard.insecure_ = options.insecure;
  MUSTER_ASSIGN_OR_RETURN(guard.tls_, ReadTls(options.tls));
  MUSTER_ASSIGN_OR_RETURN(guard.tokens_, At("--token-file", ReadTable(options.token_file)));
  return guard;
}

absl::StatusOr<Guard> Guard::ForWorker(const ClientSecrets& own,
                                       const std::string& reader_token_file) {
  MUSTER_ASSIGN_OR_RETURN(const std::string readers,
                          At("--reader-token-file", ReadToken(reader_token_file)));
  Guard guard;
  guard.insecure_ = own.insecure;
  guard.tls_ = own.tls;
  for (const std::string& token : {own.token, readers}) {
    if (!token.empty()) guard.tokens_.Add(token, {Role::kReader});
  }
  // The authority is there to check the coordinator. It checks callers only for want of tokens.
  if (guard.has_tokens()) guard.tls_.ca.clear();
  return guard;
}

absl::Status Guard::CheckListener(std::string_view flag, const std::string& address) const {
  MUSTER_ASSIGN_OR_RETURN(const Address parsed, At(flag, ParseAddress(address)));
  const bool secure = demands_certificates() || (!tls_.cert.empty() && has_tokens());
  if (secure || insecure_ || IsLoopback(parsed.host)) return absl::OkStatus();
  return Refused(flag, ": ", address,
                 " can be reached from other machines, so it needs --tls-cert and --tls-key, and "
                 "--token-file or --tls-ca; on a network that you trust, pass --insecure instead");
}

bool Guard::ServesOwnUserOnly(const std::string& host) const {
  return !insecure_ && !has_tokens() && !demands_certificates() && IsLoopback(host);
}

absl::Status Guard::Admit(std::string_view token, Access access) const {
  if (!has_tokens() || access == Access::kOpen) return absl::OkStatus();
  if (token.empty()) {
    return absl::UnauthenticatedError(
        "this needs a token: pass --token-file, or the header \"authorization: Bearer TOKEN\"");
  }
  const Holder* holder = tokens_.Find(token);
  if (holder == nullptr) return absl::UnauthenticatedError("the token is not known here");
  const char* lacking = RolesLacking(holder->role, access);
  if (lacking == nullptr) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("this needs the role ", lacking,
                                                  ", and the token has ", RoleName(holder->role)));
}

absl::Status Guard::AdmitAsWorker(std::string_view token, std::string_view name) const {
  if (!has_tokens()) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(Admit(token, Access::kWork));
  const std::string_view own = WorkerOf(token);
  if (own.empty() ? !tokens_.Reserves(name) : own == name) return absl::OkStatus();
  return absl::PermissionDeniedError(
      own.empty() ? absl::StrCat("the worker ", name, " has a token of its own")
                  : absl::StrCat("the token is only for the worker with --name ", own));
}

std::string_view Guard::WorkerOf(std::string_view token) const {
  const Holder* holder = tokens_.Find(token);
  return holder == nullptr ? std::string_view() : holder->worker;
}

absl::Status RefuseOtherUser() {
  return absl::PermissionDeniedError(
      "this belongs to another user of the machine; to let others in, start it with --token-file");
}

std::string_view BearerToken(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return "";
  return absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
}

}  // namespace muster
