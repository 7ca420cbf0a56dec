// Named tensors to and from safetensors files.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"
#include "common/storage/files.h"
#include "worker/state/checkpoint/tensor_piece.h"
#include "worker/state/snapshot.h"

namespace muster {

// Appends a safetensors file with the tensors under each of their names.
absl::Status EncodeTensors(std::span<const NamedTensor> tensors, const TensorMetadata& metadata,
                           Append append);
// The size of that file, without its header.
int64_t EncodedBytes(std::span<const NamedTensor> tensors);

// Writes that file as `name` in `folder`, and returns its entry for a manifest.
absl::StatusOr<stored::v1::Manifest::File> WriteTensors(const std::string& folder,
                                                        std::string_view name,
                                                        std::span<const NamedTensor> tensors,
                                                        const TensorMetadata& metadata);

// Writes a finished model into `folder`: as model.safetensors or, if its tensors have more than
// `max_file_bytes`, as Hugging Face's shards and index. No tensor is cut.
absl::Status WriteModel(const std::string& folder, std::span<const NamedTensor> tensors,
                        const TensorMetadata& metadata, int64_t max_file_bytes = 5'000'000'000);

// Writes a file of pieces, and returns its entry for a manifest. `append_next` is called for each
// piece in turn, to append its bytes.
absl::StatusOr<stored::v1::Manifest::File> WritePieces(
    const std::string& folder, std::string_view name, std::span<const TensorPiece> pieces,
    TensorMetadata metadata, absl::FunctionRef<absl::Status(Append)> append_next);

// A file of which tensors are read one at a time, or the shards that a JSON index lists.
class TensorFile {
 public:
  // It must have exactly the names and shapes of `expected`, in types of the same kind. A tied
  // tensor needs only one of its names.
  static absl::StatusOr<TensorFile> Open(const std::string& path,
                                         std::span<const NamedTensor> expected);

  // Opens the file without checking which tensors it has.
  static absl::StatusOr<TensorFile> Open(const std::string& path);

  absl::Status CheckHas(const NamedTensor& tensor) const;
  // Reads a tensor that the file is known to have into `tensor.values`.
  absl::Status Fill(const NamedTensor& tensor) const;
  // Reads the piece's range into `piece.values`, and no other bytes.
  absl::Status FillRange(const TensorPiece& piece) const;

 private:
  struct Stored {
    size_t file;
    TensorInfo info;
  };

  absl::Status AddFile(const std::string& path);

  std::string path_;
  std::vector<SafetensorsFile> files_;
  std::map<std::string, Stored> stored_;
};

// Fills `pieces` from the checkpoint in `folder`, however that is cut. Calls `on_piece` after each.
absl::Status ReadPieces(const std::string& folder, std::span<const TensorPiece> pieces,
                        absl::FunctionRef<void()> on_piece);

// Fills all of `tensors` from such a file.
absl::Status ReadTensors(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace muster
