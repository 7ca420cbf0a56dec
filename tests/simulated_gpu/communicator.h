// One rank of the stand-in NCCL. Ranks are threads or processes of one machine, joined by Unix
// sockets. Only non-blocking communicators exist, since no other may be aborted.
#pragma once

#include <nccl.h>

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "tests/simulated_gpu/streams.h"

namespace muster::simulated {

// By peer.
using Messages = std::map<int, std::string>;

// A collective or a group of sends and receives, as one message to each peer and one from it.
struct Call {
  // The same on all ranks, or they have made their calls in different orders.
  std::string description;
  // How many bytes come from each peer. The rank itself may be one.
  std::map<int, size_t> incoming;
  // Both run in the stream. There is a message to each of the peers in `incoming`.
  std::function<Messages()> read;
  std::function<void(const Messages&)> write;
};

class Communicator {
 public:
  Communicator(std::string id, int rank, int size);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(sockets_.size()); }
  int gpu() const { return gpu_; }

  // As late as NCCL may, the call is put into the stream only by the next Poll.
  ncclResult_t Start(Stream* stream, std::function<Call()> make);
  ncclResult_t Poll();
  // Waits for the calls that are in their streams, which no longer wait for peers.
  void Abort();

 private:
  struct Launched {
    Point end;
    std::vector<int> sockets;
  };

  std::unique_lock<std::mutex> Enter();
  bool Connect();
  void ServePeers();
  Messages Exchange(const Call& call);

  std::string id_;
  int rank_;
  int gpu_ = current_gpu;
  std::vector<int> sockets_;
  // For each peer, whether a message to it was cut short, so that no other can follow.
  std::vector<bool> torn_;
  std::atomic<ncclResult_t> state_ = ncclInProgress;
  std::atomic<bool> aborted_ = false;
  // Held during a call, to notice a second thread.
  std::mutex in_call_;
  std::function<void()> unlaunched_;
  Point latest_;
  std::mutex mutex_;
  std::deque<Launched> launched_;
  std::thread thread_;
};

}  // namespace muster::simulated
