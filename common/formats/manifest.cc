#include "common/formats/manifest.h"

#include <algorithm>

#include <absl/crc/crc32c.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <google/protobuf/util/json_util.h>

#include "common/base/proto_json.h"
#include "common/base/status.h"
#include "common/formats/frozen_files.h"
#include "common/spec/output_layout.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"

namespace muster {
namespace {

constexpr int kFormatVersion = 2;
constexpr int64_t kMaxManifestBytes = 256 << 20;
constexpr int64_t kReadBytes = 4 << 20;

// The message has no maps, so its fields are always written in the order of their numbers.
uint32_t Checksum(stored::v1::Manifest manifest) {
  manifest.clear_crc32c();
  return static_cast<uint32_t>(absl::ComputeCrc32c(manifest.SerializeAsString()));
}

absl::Status VerifyFile(const std::string& path, const stored::v1::Manifest::File& expected) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, OpenFile(path));
  int64_t size = 0;
  absl::crc32c_t crc{0};
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(const auto bytes, At(path, FromArrow(file->Read(kReadBytes))));
    if (bytes->size() == 0) break;
    size += bytes->size();
    crc = absl::ExtendCrc32c(crc, std::string_view(*bytes));
  }
  if (size != expected.size_bytes()) {
    return absl::DataLossError(
        absl::StrCat(path, ": has ", size, " bytes, not ", expected.size_bytes()));
  }
  if (static_cast<uint32_t>(crc) != expected.crc32c()) {
    return absl::DataLossError(path + ": is corrupt: its checksum is wrong");
  }
  return absl::OkStatus();
}

// Earlier releases can still read a checkpoint whose files are whole.
void Seal(stored::v1::Manifest& manifest) {
  manifest.set_format_version(HasPieces(manifest) ? kFormatVersion : 1);
  manifest.set_crc32c(Checksum(manifest));
}

absl::Status CheckSeal(const std::string& path, const stored::v1::Manifest& manifest) {
  if (manifest.format_version() > kFormatVersion) {
    return absl::UnimplementedError(absl::StrCat(path, ": has format version ",
                                                 manifest.format_version(),
                                                 ", which needs a later release of Muster"));
  }
  if (manifest.format_version() < 1 || manifest.crc32c() != Checksum(manifest)) {
    return absl::DataLossError(path + ": is corrupt: its checksum is wrong");
  }
  return absl::OkStatus();
}

absl::Status WriteWithinLimit(const std::string& path, const std::string& content) {
  if (std::ssize(content) <= kMaxManifestBytes) return WriteFile(path, content);
  return Invalid(path, ": would have ", content.size(), " bytes; the limit is ", kMaxManifestBytes);
}

absl::StatusOr<std::string> ReadIfFinished(const std::string& folder, const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  if (facts.exists()) return ReadFile(path, kMaxManifestBytes);
  return absl::DataLossError(folder + ": was never finished: it has no manifest");
}

}  // namespace

absl::StatusOr<CommitState> CommitStateOf(const std::string& folder) {
  // A commit writes the manifest and then removes the other file, so this order misses neither.
  for (const auto& [name, state] : {std::pair{layout::kAbandoned, CommitState::kAbandoned},
                                    {layout::kUnconfirmed, CommitState::kUnconfirmed},
                                    {layout::kManifest, CommitState::kCommitted}}) {
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(JoinPath(folder, name)));
    if (facts.exists()) return state;
  }
  return CommitState::kUnfinished;
}

absl::Status WriteManifest(const std::string& folder, stored::v1::Manifest manifest) {
  Seal(manifest);
  return WriteWithinLimit(JoinPath(folder, layout::kManifest), ToJson(manifest));
}

absl::Status WriteUnconfirmed(const std::string& folder, stored::v1::Unconfirmed unconfirmed) {
  Seal(*unconfirmed.mutable_manifest());
  return WriteWithinLimit(JoinPath(folder, layout::kUnconfirmed), unconfirmed.SerializeAsString());
}

absl::StatusOr<stored::v1::Manifest> ReadManifest(const std::string& folder) {
  const std::string path = JoinPath(folder, layout::kManifest);
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadIfFinished(folder, path));
  stored::v1::Manifest manifest;
  const absl::Status parsed =
      google::protobuf::util::JsonStringToMessage(text, &manifest, {.ignore_unknown_fields = true});
  if (!parsed.ok()) return absl::DataLossError(path + ": is torn or corrupt: it is not valid JSON");
  MUSTER_RETURN_IF_ERROR(CheckSeal(path, manifest));
  return manifest;
}

absl::StatusOr<stored::v1::Unconfirmed> ReadUnconfirmed(const std::string& folder) {
  const std::string path = JoinPath(folder, layout::kUnconfirmed);
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, ReadIfFinished(folder, path));
  stored::v1::Unconfirmed unconfirmed;
  if (!unconfirmed.ParseFromString(bytes))
    return absl::DataLossError(path + ": is torn or corrupt");
  MUSTER_RETURN_IF_ERROR(CheckSeal(path, unconfirmed.manifest()));
  return unconfirmed;
}

absl::StatusOr<stored::v1::Manifest> ReadManifestOrUnconfirmed(const std::string& folder) {
  // A commit writes the manifest and then removes the other file, so this order misses neither.
  const auto unconfirmed = ReadUnconfirmed(folder);
  if (unconfirmed.ok()) return unconfirmed->manifest();
  if (absl::IsFailedPrecondition(unconfirmed.status())) return unconfirmed.status();
  // If that file is missing or torn, the manifest may still be whole.
  return ReadManifest(folder);
}

bool HasPieces(const stored::v1::Manifest& manifest) {
  return std::ranges::any_of(manifest.files(), [](const stored::v1::Manifest::File& file) {
    return layout::IsPieceFileOf(file.name(), layout::kModel);
  });
}

absl::Status VerifyFiles(const std::string& folder, const stored::v1::Manifest& manifest) {
  for (const auto& file : manifest.files()) {
    if (file.name().find('/') != std::string::npos)
      return absl::DataLossError(folder + ": is corrupt: its manifest names a file elsewhere");
    MUSTER_ASSIGN_OR_RETURN(const std::string path, PathOfFile(folder, file.name()));
    MUSTER_RETURN_IF_ERROR(VerifyFile(path, file));
  }
  return absl::OkStatus();
}

}  // namespace muster
