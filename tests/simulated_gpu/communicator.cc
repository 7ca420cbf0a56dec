#include "tests/simulated_gpu/communicator.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <ranges>
#include <utility>

namespace muster::simulated {
namespace {

constexpr int kPollMilliseconds = 1;
constexpr size_t kHeaderBytes = 96;

void Nap() { std::this_thread::sleep_for(std::chrono::milliseconds(kPollMilliseconds)); }

bool AnyReadable(const std::vector<int>& sockets) {
  std::vector<pollfd> wanted;
  wanted.reserve(sockets.size());
  for (const int socket : sockets) wanted.push_back({socket, POLLIN});
  return poll(wanted.data(), wanted.size(), kPollMilliseconds) > 0;
}

// In the abstract namespace, which leaves no file behind.
template <typename Use>
int WithAddress(const std::string& id, int rank, int socket, Use use) {
  sockaddr_un address{AF_UNIX};
  (id + std::to_string(rank)).copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return use(socket, reinterpret_cast<sockaddr*>(&address), sizeof(address));
}

std::string Header(const Call& call, size_t bytes) {
  std::string header = call.description + " with " + std::to_string(bytes) + " bytes";
  header.resize(kHeaderBytes, ' ');
  return header;
}

// One peer's side of a call.
struct Transfer {
  int peer;
  std::string outgoing;
  std::string incoming;
  size_t sent = 0;
  size_t received = 0;
};

// This and the next move what they can without waiting.
void Send(Transfer& transfer, int socket) {
  auto& [peer, outgoing, incoming, sent, received] = transfer;
  const ssize_t wrote =
      send(socket, outgoing.data() + sent, outgoing.size() - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
  // As in a ring, a rank does not learn whether its data was read.
  sent = wrote < 0 && errno != EAGAIN ? outgoing.size() : sent + std::max<ssize_t>(wrote, 0);
}

// False if the peer is gone.
bool Receive(Transfer& transfer, int socket, const Call& call) {
  auto& [peer, outgoing, incoming, sent, received] = transfer;
  if (received == incoming.size()) return true;
  const ssize_t read = recv(socket, &incoming[received], incoming.size() - received, MSG_DONTWAIT);
  if (read <= 0) return read < 0 && errno == EAGAIN;
  received += read;
  const std::string expected = Header(call, call.incoming.at(peer));
  if (received >= kHeaderBytes && !incoming.starts_with(expected)) {
    Misuse("ranks made different NCCL calls: " + expected + incoming.substr(0, kHeaderBytes));
  }
  return true;
}

}  // namespace

Communicator::Communicator(std::string id, int rank, int size)
    : id_(std::move(id)), rank_(rank), sockets_(size, -1), torn_(size), thread_([this] {
        if (Connect()) ServePeers();
      }) {}

std::unique_lock<std::mutex> Communicator::Enter() {
  std::unique_lock lock(in_call_, std::try_to_lock);
  if (!lock) Misuse("two threads called NCCL on one communicator at once");
  if (aborted_) Misuse("an aborted NCCL communicator was used");
  return lock;
}

ncclResult_t Communicator::Start(Stream* stream, std::function<Call()> make) {
  const std::unique_lock lock = Enter();
  if (unlaunched_ || state_ == ncclInProgress) Misuse("an NCCL call began before the last ended");
  if (stream->gpu != gpu_ || stream->capture != nullptr) Misuse("NCCL was given a wrong stream");
  if (state_ != ncclSuccess) return state_;
  unlaunched_ = [this, stream, make = std::move(make)] {
    // NCCL runs a communicator's calls in order, on whichever streams they are.
    WaitFor(stream, latest_);
    const Call call = make();
    if (Launch(stream, [this, call] { call.write(Exchange(call)); }) != cudaSuccess) {
      state_ = ncclUnhandledCudaError;
    }
    Launched launched{latest_ = End(stream)};
    for (const int peer : call.incoming | std::views::keys)
      launched.sockets.push_back(sockets_[peer]);
    const std::scoped_lock list_lock(mutex_);
    launched_.push_back(std::move(launched));
  };
  return ncclInProgress;
}

ncclResult_t Communicator::Poll() {
  const std::unique_lock lock = Enter();
  if (!unlaunched_) return state_;
  const std::unique_lock driver(DriverLock(), std::try_to_lock);
  if (!driver) return state_ == ncclSuccess ? ncclInProgress : state_.load();
  std::exchange(unlaunched_, nullptr)();
  return state_;
}

void Communicator::Abort() {
  const std::unique_lock lock = Enter();
  aborted_ = true;
  thread_.join();
  Reach(latest_);
  for (const int socket : sockets_) close(socket);
}

bool Communicator::Connect() {
  const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (WithAddress(id_, rank_, listener, bind) != 0) Misuse("two NCCL ranks have the same number");
  listen(listener, size());
  for (int peer = 0; peer < rank_; ++peer) {
    sockets_[peer] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    while (!aborted_ && WithAddress(id_, peer, sockets_[peer], connect) != 0) Nap();
    send(sockets_[peer], &rank_, sizeof(rank_), MSG_NOSIGNAL);
  }
  for (int missing = size() - rank_ - 1; missing > 0 && !aborted_;) {
    if (!AnyReadable({listener})) continue;
    const int accepted = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    while (!aborted_ && !AnyReadable({accepted})) continue;
    int peer = 0;
    if (recv(accepted, &peer, sizeof(peer), MSG_DONTWAIT) != sizeof(peer)) continue;
    sockets_.at(peer) = accepted;
    --missing;
  }
  close(listener);
  if (!aborted_) state_ = ncclSuccess;
  return !aborted_;
}

// A call must also run when it is only a peer that waits for it.
void Communicator::ServePeers() {
  while (!aborted_) {
    std::unique_lock lock(mutex_);
    while (!launched_.empty() && IsReached(launched_.front().end)) launched_.pop_front();
    const std::deque<Launched> waiting = launched_;
    lock.unlock();
    std::vector<int> sockets;
    for (const Launched& call : waiting)
      sockets.insert(sockets.end(), call.sockets.begin(), call.sockets.end());
    if (AnyReadable(sockets)) Reach(waiting.front().end);
  }
}

Messages Communicator::Exchange(const Call& call) {
  Messages messages = call.read();
  std::vector<Transfer> transfers;
  for (auto& [peer, bytes] : messages) {
    if (peer == rank_) continue;
    // An aborted kernel still signals its peers, which then read stale data. A single number is
    // left as it is, so that only Muster's own check of the abort can spoil a proof.
    if (aborted_ && bytes.size() > sizeof(int64_t)) bytes.assign(bytes.size(), 0);
    transfers.push_back({peer, torn_[peer] ? "" : Header(call, bytes.size()) + bytes,
                         std::string(kHeaderBytes + call.incoming.at(peer), 0)});
  }
  // If a peer is gone, the kernel goes on waiting, and only Poll shows the error.
  for (bool last_try = false; !last_try;) {
    last_try = aborted_;
    std::vector<pollfd> wanted;
    bool stuck = false;
    for (Transfer& transfer : transfers) {
      Send(transfer, sockets_[transfer.peer]);
      const bool alive = last_try || Receive(transfer, sockets_[transfer.peer], call);
      const int events = (transfer.sent < transfer.outgoing.size() ? POLLOUT : 0) |
                         (transfer.received < transfer.incoming.size() ? POLLIN : 0);
      if (alive && events != 0)
        wanted.push_back({sockets_[transfer.peer], static_cast<short>(events)});
      stuck |= !alive;
    }
    if (stuck) state_ = ncclRemoteError;
    if (wanted.empty() && !stuck) break;
    if (!last_try) poll(wanted.data(), wanted.size(), kPollMilliseconds);
  }
  for (const Transfer& transfer : transfers) {
    if (transfer.sent < transfer.outgoing.size()) torn_[transfer.peer] = true;
    messages[transfer.peer] = transfer.incoming.substr(kHeaderBytes);
  }
  return messages;
}

}  // namespace muster::simulated
