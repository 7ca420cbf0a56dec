#pragma once

#include <string>

#include <absl/status/status.h>

#include "server/cli/client.h"

namespace muster {

// Streams a job's weights into a safetensors file, which appears only when it is whole.
absl::Status Fetch(const Client& client, const std::string& job, const std::string& path,
                   bool overwrite);

}  // namespace muster
