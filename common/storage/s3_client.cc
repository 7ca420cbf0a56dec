#include "common/storage/s3_client.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/memory_pool.h>

#include "common/base/status.h"
#include "common/net/proxy.h"
#include "common/storage/arrow_status.h"

namespace muster {
namespace {

constexpr int kDefaultAttempts = 6;
constexpr double kConnectSeconds = 5;
// For a request that moves no byte.
constexpr double kSilentSeconds = 10;

// The first that is set.
std::string Variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

std::string Endpoint() { return Variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); }

// The SDK's standard strategy stops retrying once many requests have failed, so it would not wait
// out a short outage.
class Backoff final : public arrow::fs::S3RetryStrategy {
 public:
  explicit Backoff(int attempts) : attempts_(attempts) {}

  bool ShouldRetry(const AWSErrorDetail& error, int64_t retries) override {
    return error.should_retry && retries + 1 < attempts_;
  }
  int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/, int64_t retries) override {
    constexpr int64_t kFirstMilliseconds = 200;
    constexpr int64_t kMaxDoublings = 4;
    return kFirstMilliseconds << std::min(retries, kMaxDoublings);
  }

 private:
  int attempts_;
};

absl::Status SetEndpoint(std::string_view url, arrow::fs::S3Options& options) {
  if (url.empty()) return absl::OkStatus();
  options.scheme = url.starts_with("http://") ? "http" : "https";
  if (!absl::ConsumePrefix(&url, options.scheme + "://") || url.empty() ||
      url.find_first_of("@?#") != std::string_view::npos) {
    return Refused("AWS_ENDPOINT_URL must be https://HOST:PORT or http://HOST:PORT, ",
                   "with no user, password or options");
  }
  options.endpoint_override = absl::StripSuffix(url, "/");
  return absl::OkStatus();
}

absl::Status SetProxy(arrow::fs::S3Options& options) {
  std::string server = options.endpoint_override.substr(0, options.endpoint_override.find('/'));
  if (server.empty()) {
    server =
        absl::StrCat("s3.", options.region, options.region.empty() ? "" : ".", "amazonaws.com");
  }
  absl::StatusOr<Address> target = ParseAddress(server);
  if (!target.ok()) target = ParseAddress(server + (options.scheme == "http" ? ":80" : ":443"));
  MUSTER_RETURN_IF_ERROR(At("AWS_ENDPOINT_URL", target.status()));
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Proxy> proxy, ProxyFor(*target));
  if (!proxy) return absl::OkStatus();
  const auto parsed = arrow::fs::S3ProxyOptions::FromUri(proxy->url);
  // Arrow's message would quote the password.
  if (!parsed.ok()) return Refused("HTTPS_PROXY: percent-encode its user and password");
  options.proxy_options = *parsed;
  return absl::OkStatus();
}

absl::Status SetCredentials(arrow::fs::S3Options& options) {
  const std::string key = Variable({"AWS_ACCESS_KEY_ID"});
  const std::string secret = Variable({"AWS_SECRET_ACCESS_KEY"});
  if (key.empty() != secret.empty()) {
    return Refused("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  }
  if (key.empty()) {
    options.ConfigureDefaultCredentials();
  } else {
    // The default chain would find these too, but is free to ask other hosts.
    options.ConfigureAccessKey(key, secret, Variable({"AWS_SESSION_TOKEN"}));
  }
  return absl::OkStatus();
}

// The SDK crashes if statics are destroyed before it is shut down, and shutting it down waits for
// requests that may hang. All that counts has been written by now.
void LeaveAtOnce(int status, void* /*unused*/) {
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace

absl::StatusOr<std::shared_ptr<arrow::fs::FileSystem>> MakeS3Client() {
  // The SDK's log goes to standard output, and can quote the headers of a request.
  MUSTER_RETURN_IF_ERROR(
      FromArrow(arrow::fs::InitializeS3({.log_level = arrow::fs::S3LogLevel::Off})));
  on_exit(LeaveAtOnce, nullptr);

  arrow::fs::S3Options options;
  MUSTER_RETURN_IF_ERROR(SetEndpoint(Endpoint(), options));
  MUSTER_RETURN_IF_ERROR(SetCredentials(options));
  options.region = Variable({"AWS_REGION", "AWS_DEFAULT_REGION"});
  MUSTER_RETURN_IF_ERROR(SetProxy(options));
  options.tls_ca_file_path = Variable({"AWS_CA_BUNDLE", "SSL_CERT_FILE"});
  int attempts = kDefaultAttempts;
  if (const std::string text = Variable({"AWS_MAX_ATTEMPTS"});
      !text.empty() && (!absl::SimpleAtoi(text, &attempts) || attempts < 1)) {
    return Refused("AWS_MAX_ATTEMPTS must be a number from 1");
  }
  options.retry_strategy = std::make_shared<Backoff>(attempts);
  options.connect_timeout = kConnectSeconds;
  options.request_timeout = kSilentSeconds;
  // A small object then takes one request, and not three.
  options.allow_delayed_open = true;
  return FromArrow(
      arrow::fs::S3FileSystem::Make(options, arrow::io::IOContext(arrow::system_memory_pool())));
}

// Arrow keeps the SDK's codes only in its text. Nothing but the wording depends on them.
arrow::Status ExplainS3(const arrow::Status& status) {
  if (status.ok()) return status;
  const std::string& text = status.message();
  const auto mentions = [&](std::initializer_list<const char*> codes) {
    return std::ranges::any_of(codes,
                               [&](const char* code) { return absl::StrContains(text, code); });
  };
  const std::string server = Endpoint().empty() ? "S3" : "the object store at " + Endpoint();
  if (mentions({"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH"})) {
    return arrow::Status::IOError(server, " denies access; check AWS_ACCESS_KEY_ID, ",
                                  "AWS_SECRET_ACCESS_KEY and the bucket's policy");
  }
  if (const size_t reason = text.find("curlCode"); reason != std::string::npos) {
    return arrow::Status::IOError(server, " does not answer (",
                                  text.substr(reason, text.find(';', reason) - reason), ")");
  }
  return arrow::Status::IOError(server, ": ", text.substr(0, text.find(" (Request ID")));
}

}  // namespace muster
