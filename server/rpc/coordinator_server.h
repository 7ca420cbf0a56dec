#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "common/security/options.h"
#include "server/core/context.h"

namespace muster {

struct CoordinatorOptions {
  std::string listen;
  std::string state_dir;
  std::string health_listen;
  std::string http;
  SecurityOptions security;
  Timeouts timeouts;
};

// A coordinator that serves gRPC, and HTTP if it is asked to, until this object is gone.
class CoordinatorServer {
 public:
  static absl::StatusOr<std::unique_ptr<CoordinatorServer>> Start(
      const CoordinatorOptions& options);
  ~CoordinatorServer();

  const std::string& address() const;
  // Empty if it serves no HTTP.
  std::string http_url() const;

 private:
  struct Parts;
  explicit CoordinatorServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace muster
