#include "common/net/http/http_server.h"

#include <ranges>
#include <thread>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <openssl/ssl.h>

// Its own 5 would drop some of the connections that a browser opens at once.
#define CPPHTTPLIB_LISTEN_BACKLOG 256
#include <httplib.h>

#include "common/base/address.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/net/http/connections.h"
#include "common/net/socket_owner.h"

namespace muster {
namespace {

constexpr size_t kMaxRequestBytes = 32 << 10;
constexpr std::chrono::milliseconds kSweepInterval(250);
// In place of the address, which is all that a handler learns about its connection.
constexpr const char* kOtherUser = "another user";
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

// A socket from which one request can be read. With TLS, the first read makes the handshake.
class RequestStream final : public httplib::Stream {
 public:
  RequestStream(int socket, SSL_CTX* tls)
      : socket_(socket), chain_(BIO_new_socket(socket, BIO_NOCLOSE), BIO_free_all) {
    if (tls == nullptr) return;
    BIO* secure = BIO_new_ssl(tls, /*client=*/0);
    chain_.reset(secure == nullptr ? nullptr : BIO_push(secure, chain_.release()));
  }

  ssize_t read(char* bytes, size_t size) override {
    size_t count = 0;
    if (left_ == 0 || BIO_read_ex(chain_.get(), bytes, std::min(size, left_), &count) != 1)
      return -1;
    left_ -= count;
    return static_cast<ssize_t>(count);
  }
  ssize_t write(const char* bytes, size_t size) override {
    size_t count = 0;
    return BIO_write_ex(chain_.get(), bytes, size, &count) == 1 ? static_cast<ssize_t>(count) : -1;
  }

  int socket() const override { return socket_; }
  bool is_readable() const override { return true; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  time_t duration() const override { return 0; }

 private:
  int socket_;
  std::unique_ptr<BIO, decltype(&BIO_free_all)> chain_;
  size_t left_ = kMaxRequestBytes;
};

// Leaves the threads to Connections.
class InlineQueue final : public httplib::TaskQueue {
 public:
  explicit InlineQueue(Connections* connections) : connections_(connections) {}

  bool enqueue(std::function<void()> task) override {
    task();
    return true;
  }
  void on_idle() override { connections_->Sweep(); }
  void shutdown() override {}

 private:
  Connections* connections_;
};

std::string TokenOf(std::string_view authorization) {
  constexpr std::string_view kBasic = "Basic ";
  if (!absl::StartsWithIgnoreCase(authorization, kBasic)) {
    return std::string(BearerToken(authorization));
  }
  std::string pair;
  if (!absl::Base64Unescape(authorization.substr(kBasic.size()), &pair)) return "";
  const size_t colon = pair.find(':');
  return colon == std::string::npos ? "" : pair.substr(colon + 1);
}

bool NamesLoopback(const std::string& host_header) {
  absl::StatusOr<Address> address = ParseAddress(host_header);
  if (!address.ok()) address = ParseAddress(host_header + ":80");
  return address.ok() && IsLoopback(absl::AsciiStrToLower(address->host));
}

// Whether a request with these headers may read from a listener on `own_host`. The token is a
// bearer's, or the password of Basic, which is what a browser can ask its user for.
absl::Status AdmitRequest(const Guard& guard, const std::string& own_host,
                          const std::string& host_header, std::string_view authorization) {
  // Otherwise any web site could point its own name at loopback, and read through a browser here.
  if (!guard.has_tokens() && IsLoopback(own_host) && !NamesLoopback(host_header)) {
    return absl::PermissionDeniedError(
        "without --token-file, the header Host must be localhost or a loopback address");
  }
  const std::string token = TokenOf(authorization);
  if (guard.has_tokens() && token.empty()) {
    return absl::UnauthenticatedError(
        "this needs a token: send \"Authorization: Bearer TOKEN\", or give it as the password");
  }
  return guard.Admit(token, Access::kRead);
}

int HttpStatus(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return httplib::BadRequest_400;
    case absl::StatusCode::kUnauthenticated:
      return httplib::Unauthorized_401;
    case absl::StatusCode::kPermissionDenied:
      return httplib::Forbidden_403;
    case absl::StatusCode::kNotFound:
      return httplib::NotFound_404;
    case absl::StatusCode::kUnimplemented:
      return httplib::MethodNotAllowed_405;
    default:
      return httplib::InternalServerError_500;
  }
}

void Respond(absl::StatusOr<Page> page, httplib::Response& response) {
  if (page.ok()) {
    response.status = httplib::OK_200;
    response.set_content(std::move(page->body), page->content_type);
    return;
  }
  response.status = HttpStatus(page.status().code());
  response.set_content(Printable(page.status().message()) + "\n", "text/plain; charset=utf-8");
  if (response.status == httplib::MethodNotAllowed_405) response.set_header("Allow", "GET");
  if (response.status == httplib::Unauthorized_401) {
    response.set_header("WWW-Authenticate", R"(Basic realm="Muster", charset="UTF-8")");
  }
}

// The library's own time-outs are for each read, so a client that sends a byte now and then would
// keep one of its few threads for ever. Hence the connections and the stream are ours.
class GuardedServer final : public HttpServer, private httplib::Server {
 public:
  GuardedServer(Address address, const Guard& guard, Routes routes)
      : address_(std::move(address)),
        guard_(guard),
        tls_(ServerContextOf(guard.tls())),
        routes_(std::move(routes)) {
    new_task_queue = [this] { return new InlineQueue(&connections_); };
    set_idle_interval(kSweepInterval);
    // Longer than the limit of Connections.
    set_read_timeout(std::chrono::minutes(1));
    set_write_timeout(std::chrono::minutes(1));
    set_tcp_nodelay(true);
    // By default it would share a port that is in use.
    set_socket_options(
        [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    set_default_headers({{"Content-Security-Policy", kContentPolicy},
                         {"X-Content-Type-Options", "nosniff"},
                         {"Cross-Origin-Resource-Policy", "same-origin"},
                         {"Referrer-Policy", "no-referrer"},
                         {"Cache-Control", "no-store"}});
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      Respond(Answer(request), response);
      return HandlerResponse::Handled;
    });
  }

  ~GuardedServer() override {
    stop();
    if (acceptor_.joinable()) acceptor_.join();
  }

  absl::Status Listen() {
    const int port = address_.port == 0                           ? bind_to_any_port(address_.host)
                     : bind_to_port(address_.host, address_.port) ? address_.port
                                                                  : -1;
    if (port < 0) return Refused("--http: cannot listen on ", ToString(address_));
    address_.port = port;
    acceptor_ = std::thread([this] { listen_after_bind(); });
    wait_until_ready();
    return absl::OkStatus();
  }

  std::string url() const override {
    return (tls_ == nullptr ? "http://" : "https://") + ToString(address_);
  }

 private:
  bool process_and_close_socket(int socket) override {
    connections_.Serve(socket, [this, socket] {
      RequestStream stream(socket, tls_.get());
      bool closed = false;
      const bool barred = guard_.ServesOwnUserOnly(address_.host) && !IsFromOwnUser(socket);
      process_request(stream, barred ? kOtherUser : "", 0, "", 0, /*close_connection=*/true, closed,
                      nullptr);
    });
    return true;
  }

  // The only way to a route.
  absl::StatusOr<Page> Answer(const httplib::Request& request) const {
    if (request.remote_addr == kOtherUser) return RefuseOtherUser();
    MUSTER_RETURN_IF_ERROR(AdmitRequest(guard_, address_.host, request.get_header_value("Host"),
                                        request.get_header_value("Authorization")));
    if (request.method != "GET") return absl::UnimplementedError("only GET is served");
    const auto route = routes_.find(request.path);
    if (route != routes_.end())
      return route->second({request.params.begin(), request.params.end()});
    const auto paths = routes_ | std::views::keys;
    return absl::NotFoundError("there is no such page; these exist: " +
                               absl::StrJoin(paths.begin(), paths.end(), " "));
  }

  Address address_;
  const Guard& guard_;
  TlsContext tls_;
  Routes routes_;
  // After all that its threads use.
  Connections connections_;
  std::thread acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address,
                                                              const Guard& guard, Routes routes) {
  if (address.empty()) return nullptr;
  MUSTER_RETURN_IF_ERROR(guard.CheckListener("--http", address));
  MUSTER_ASSIGN_OR_RETURN(Address parsed, ParseAddress(address));
  auto server = std::make_unique<GuardedServer>(std::move(parsed), guard, std::move(routes));
  MUSTER_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace muster
