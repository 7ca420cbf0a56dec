// Gloo has no hook for its listener, so the program defines listen() and accept() in place of the C
// library's. For any other socket, they do just what those do.
#include "worker/comm/gloo/peer_port.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/net/socket_owner.h"

namespace muster {

// Decides for one listening socket which connections to admit.
class PeerPort::Rules {
 public:
  Rules(int workers, bool own_user_only) : taken_(workers + 1), own_user_only_(own_user_only) {}

  void Close() { closed_ = true; }

  // A peer starts with the number of its pair of workers, and each number comes once. So however
  // many strangers call, Gloo gets only a few sockets. A stranger that starts with such a number
  // can still take a peer's place while the group forms; the job then regroups. Only Gloo's own
  // thread calls this.
  bool Admit(int socket) {
    constexpr int kPatienceMilliseconds = 100;
    pollfd readable{.fd = socket, .events = POLLIN};
    uint64_t pair = 0;
    if (closed_ || poll(&readable, 1, kPatienceMilliseconds) != 1 ||
        recv(socket, &pair, sizeof(pair), MSG_PEEK | MSG_DONTWAIT) != sizeof(pair) ||
        pair >= taken_.size() || taken_[pair]) {
      return false;
    }
    if (own_user_only_ && !IsFromOwnUser(socket)) return false;
    taken_[pair] = true;
    return true;
  }

 private:
  std::vector<bool> taken_;
  bool own_user_only_;
  std::atomic<bool> closed_ = false;
};

namespace {

using RulesPointer = std::shared_ptr<PeerPort::Rules>;

struct Listeners {
  std::mutex mutex;
  // By descriptor. An entry outlives its socket until another listener gets that number.
  std::map<int, RulesPointer> rules;
};

Listeners& AllListeners() {
  static auto* const listeners = new Listeners();
  return *listeners;
}

// For this thread's next listener.
thread_local const RulesPointer* next_rules = nullptr;

void NoteListener(int socket) {
  const RulesPointer* rules = std::exchange(next_rules, nullptr);
  if (rules != nullptr) {
    // The kernel then keeps a silent connection to itself.
    constexpr int kSeconds = 30;
    setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &kSeconds, sizeof(kSeconds));
  }
  const std::scoped_lock lock(AllListeners().mutex);
  AllListeners().rules[socket] = rules == nullptr ? nullptr : *rules;
}

RulesPointer RulesOf(int socket) {
  const std::scoped_lock lock(AllListeners().mutex);
  return AllListeners().rules[socket];
}

}  // namespace

PeerPort::PeerPort(int workers, bool own_user_only)
    : rules_(std::make_shared<Rules>(workers, own_user_only)) {}

PeerPort::~PeerPort() { rules_->Close(); }

absl::Status PeerPort::Open(absl::FunctionRef<void()> listen) {
  next_rules = &rules_;
  const absl::Cleanup forget = [] { next_rules = nullptr; };
  listen();
  if (next_rules == nullptr) return absl::OkStatus();
  return absl::InternalError("this LibTorch's Gloo listens in a way that cannot be guarded");
}

}  // namespace muster

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are reserved.
extern "C" int listen(int socket, int backlog) noexcept {
  muster::NoteListener(socket);
  return static_cast<int>(syscall(SYS_listen, socket, backlog));
}

extern "C" int accept(int listener, sockaddr* address, socklen_t* size) {
  const auto rules = muster::RulesOf(listener);
  const int socket = accept4(listener, address, size, 0);
  if (rules == nullptr || (socket >= 0 && rules->Admit(socket))) return socket;
  if (socket >= 0) close(socket);
  // Gloo takes any other error for fatal.
  errno = EAGAIN;
  return -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
