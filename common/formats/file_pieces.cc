#include "common/formats/file_pieces.h"

#include <algorithm>
#include <array>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/formats/tensor_pieces.h"
#include "common/spec/output_layout.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"

namespace muster {
namespace {

constexpr int64_t kPieceBytes = 256 << 10;

absl::Status Broken() { return absl::UnavailableError("the connection broke"); }

bool IsKnownName(std::string_view name) {
  constexpr std::array kOthers = {kArchiveName,      kEvaluationArchiveName,  kInitialWeightsName,
                                  layout::kManifest, layout::kOptimizerState, layout::kRoundsState,
                                  layout::kBalance,  layout::kUnconfirmed,    layout::kSpec};
  const auto has_piece = [&](std::string_view whole) { return layout::IsPieceFileOf(name, whole); };
  if (std::ranges::any_of(layout::kTensorFiles, has_piece) || layout::IsModelShard(name) ||
      layout::IsFrozenFile(name))
    return true;
  return std::ranges::count(layout::kResultFiles, name) + std::ranges::count(kOthers, name) > 0;
}

}  // namespace

absl::Status SendFile(const std::string& path, std::string_view name,
                      absl::FunctionRef<bool(protocol::v1::FilePiece)> send) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, OpenOrJoin(path));
  for (int64_t size = kPieceBytes; size == kPieceBytes;) {
    MUSTER_ASSIGN_OR_RETURN(const auto bytes, At(path, FromArrow(file->Read(kPieceBytes))));
    size = bytes->size();
    protocol::v1::FilePiece piece;
    piece.set_name(name);
    piece.set_data(std::string_view(*bytes));
    if (!send(std::move(piece))) return Broken();
  }
  return absl::OkStatus();
}

absl::Status ReceiveFiles(const std::string& folder,
                          absl::FunctionRef<const protocol::v1::FilePiece*()> next) {
  for (const protocol::v1::FilePiece* piece = next(); piece != nullptr;) {
    const std::string name = piece->name();
    if (!IsKnownName(name)) return Invalid("a job has no file named ", name.substr(0, 100));
    MUSTER_RETURN_IF_ERROR(CreateFolders(folder));
    MUSTER_RETURN_IF_ERROR(StreamToFile(JoinPath(folder, name), [&](Append append) -> absl::Status {
      int64_t last_size = 0;
      for (; piece != nullptr && piece->name() == name; piece = next()) {
        last_size = std::ssize(piece->data());
        MUSTER_RETURN_IF_ERROR(append(piece->data()));
      }
      // A whole file ends with a short piece. Part of an object could replace the sender's next
      // try.
      if (last_size == kPieceBytes && IsObjectAddress(folder)) return Broken();
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

}  // namespace muster
