// Safetensors files that each hold some of a model's tensors, or ranges of them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"

namespace muster {

// Says which tensor a piece belongs to, and where.
struct PiecePlace {
  // Tied weights have several.
  std::vector<std::string> names;
  std::vector<int64_t> shape;
  // The index of the piece's first element in the flattened tensor.
  int64_t begin = 0;
};

// Notes the place in a file's `metadata`. Returns the name under which that file must store the
// piece, as a tensor of one dimension.
std::string NotePiece(const PiecePlace& place, TensorMetadata& metadata);

// Returns a view that reads like one safetensors file with all tensors of `paths`, and the first
// one's metadata. A read touches only the bytes that it needs. The pieces must cover each of their
// tensors exactly once. Errors call the view `name`.
absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> JoinTensorFiles(
    const std::string& name, std::span<const std::string> paths);

// Opens the safetensors file `path`. If it is missing because its folder has a checkpoint's pieces
// or a model's shards in its place, returns a view of those.
absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> OpenOrJoin(const std::string& path);

}  // namespace muster
