#pragma once

#include <string>
#include <string_view>

#include <absl/status/status.h>

#include "common/security/guard.h"

namespace muster {

// Whether a request with these headers may read from a listener on `own_host`. The token is a
// bearer's, or the password of Basic, which is what a browser can ask its user for.
absl::Status AdmitRequest(const Guard& guard, const std::string& own_host,
                          const std::string& host_header, std::string_view authorization);

}  // namespace muster
