// manifest.json, which makes a folder a checkpoint.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "muster/stored/v1/checkpoint.pb.h"

namespace muster {

// Adds the format version and the checksum.
absl::Status WriteManifest(const std::string& folder, stored::v1::Manifest manifest);

// DATA_LOSS: torn or corrupt. UNIMPLEMENTED: written by a later release.
absl::StatusOr<stored::v1::Manifest> ReadManifest(const std::string& folder);

// Whether training has since gone on from an earlier step than this checkpoint's.
absl::StatusOr<bool> IsAbandoned(const std::string& folder);

// Reads every file of the checkpoint and compares its size and checksum.
absl::Status VerifyFiles(const std::string& folder, const stored::v1::Manifest& manifest);

}  // namespace muster
