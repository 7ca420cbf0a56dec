#pragma once

#include <stop_token>
#include <string>

#include <absl/status/statusor.h>

#include "server/cli/client.h"

namespace muster {

// Shows a job until it ends, through restarts of the coordinator, and returns it.
absl::StatusOr<v1::Job> Follow(const Client& client, const std::string& name,
                               const std::stop_token& stop = {});

// Says how an ended job ended. OK only if it succeeded.
absl::Status Conclude(const v1::Job& job);

}  // namespace muster
