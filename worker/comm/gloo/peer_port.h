#pragma once

#include <memory>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

namespace muster {

// Decides which connections to Gloo's listening socket reach Gloo. Left to itself, it keeps every
// connection for as long as its group lives, and ends the process when descriptors run out.
class PeerPort {
 public:
  class Rules;

  PeerPort(int workers, bool own_user_only);
  PeerPort(const PeerPort&) = delete;
  PeerPort& operator=(const PeerPort&) = delete;
  // Once this object is gone, every new connection is closed at once.
  ~PeerPort();

  // Takes charge of the socket on which `listen` starts to listen, on the calling thread.
  absl::Status Open(absl::FunctionRef<void()> listen);

 private:
  std::shared_ptr<Rules> rules_;
};

}  // namespace muster
