#include "common/net/http/connections.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

namespace muster {
namespace {

constexpr std::chrono::seconds kTimeLimit(10);
constexpr int kMaxConnections = 64;
// With those that are cut off, and have yet to notice.
constexpr size_t kMaxThreads = 256;

// Closing a socket with unread bytes would reset it, and could cost the client our answer.
void Finish(int socket) {
  shutdown(socket, SHUT_WR);
  for (std::array<char, 4096> unread{}; recv(socket, unread.data(), unread.size(), 0) > 0;) {
  }
}

}  // namespace

Connections::Connection::~Connection() {
  if (thread.joinable()) thread.join();
  close(socket);
}

void Connections::Connection::Cut() {
  shutdown(socket, SHUT_RDWR);
  cut = true;
}

Connections::~Connections() {
  for (Connection& connection : connections_) connection.Cut();
}

void Connections::Serve(int socket, std::function<void()> talk) {
  Sweep();
  if (connections_.size() >= kMaxThreads) {
    close(socket);
    return;
  }
  if (std::ranges::count(connections_, false, &Connection::cut) >= kMaxConnections) {
    std::ranges::find(connections_, false, &Connection::cut)->Cut();
  }
  Connection& connection = connections_.emplace_back(socket, Clock::now() + kTimeLimit);
  try {
    connection.thread = std::thread([&connection, talk = std::move(talk)] {
      talk();
      Finish(connection.socket);
      connection.done = true;
    });
  } catch (const std::system_error&) {
    connections_.pop_back();  // A process that is short of threads has better uses for them.
  }
}

void Connections::Sweep() {
  connections_.remove_if([](const Connection& connection) { return connection.done.load(); });
  for (Connection& connection : connections_) {
    if (Clock::now() >= connection.deadline) connection.Cut();
  }
}

}  // namespace muster
