#pragma once

#include <string>

#include <absl/status/statusor.h>

namespace muster {

// Reads a file of credentials. Unlike a job's files it may lie outside the roots.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

}  // namespace muster
