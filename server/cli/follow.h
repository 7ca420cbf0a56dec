#pragma once

#include <stop_token>
#include <string>

#include <absl/status/status.h>

#include "server/cli/client.h"

namespace muster {

// Shows a job until it ends, through restarts of the coordinator, and says how it ended. OK only if
// it succeeded.
absl::Status Follow(const Client& client, const std::string& name,
                    const std::stop_token& stop = {});

}  // namespace muster
