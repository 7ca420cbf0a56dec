// manifest.json, which makes a folder a checkpoint.
#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

#include "muster/stored/v1/checkpoint.pb.h"

namespace muster {

enum class CommitState : uint8_t {
  // Its worker is still writing it, or never finished.
  kUnfinished,
  // It is whole, but the coordinator has yet to say whether it is part of the job's history.
  kUnconfirmed,
  kCommitted,
  // Training has since gone on from an earlier step.
  kAbandoned,
};

absl::StatusOr<CommitState> CommitStateOf(const std::string& folder);

// Both writers add the format version and the checksum, and refuse what could not be read back.
absl::Status WriteManifest(const std::string& folder, stored::v1::Manifest manifest);
absl::Status WriteUnconfirmed(const std::string& folder, stored::v1::Unconfirmed unconfirmed);

// Both readers return DATA_LOSS for a file that is missing, torn or corrupt, and UNIMPLEMENTED for
// one that a later release wrote.
absl::StatusOr<stored::v1::Manifest> ReadManifest(const std::string& folder);
absl::StatusOr<stored::v1::Unconfirmed> ReadUnconfirmed(const std::string& folder);
absl::StatusOr<stored::v1::Manifest> ReadManifestOrUnconfirmed(const std::string& folder);

// Whether the checkpoint has its model in pieces, and so no model.safetensors.
bool HasPieces(const stored::v1::Manifest& manifest);

// Reads every file of the checkpoint and compares its size and checksum.
absl::Status VerifyFiles(const std::string& folder, const stored::v1::Manifest& manifest);

}  // namespace muster
