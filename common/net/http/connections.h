#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <thread>

namespace muster {

// Gives each connection a thread, and a time limit for all that it does. When there are too many,
// the oldest is cut off, so slow clients cannot keep a new one out. One caller at a time.
class Connections {
 public:
  Connections() = default;
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  ~Connections();

  // Takes the socket. `talk` must return once its reads and writes fail.
  void Serve(int socket, std::function<void()> talk);
  // Cuts off those that are late, and closes those that are done. To be called often.
  void Sweep();

 private:
  using Clock = std::chrono::steady_clock;

  struct Connection {
    Connection(int socket, Clock::time_point deadline) : socket(socket), deadline(deadline) {}
    ~Connection();
    void Cut();

    int socket;
    Clock::time_point deadline;
    bool cut = false;
    std::atomic<bool> done = false;
    std::thread thread;
  };

  // Oldest first.
  std::list<Connection> connections_;
};

}  // namespace muster
