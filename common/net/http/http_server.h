#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "common/net/http/routes.h"
#include "common/security/guard.h"

namespace muster {

// Answers GET requests from those whom a guard lets read, until this object is gone.
class HttpServer {
 public:
  // Null for an empty address. Errors name the flag --http. The guard must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address,
                                                           const Guard& guard, Routes routes);
  virtual ~HttpServer() = default;

  // Such as "https://127.0.0.1:7471", with the port that was chosen if 0 was asked for.
  virtual std::string url() const = 0;
};

}  // namespace muster
