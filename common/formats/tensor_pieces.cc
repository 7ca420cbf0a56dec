#include "common/formats/tensor_pieces.h"

#include <algorithm>
#include <cstring>
#include <map>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <nlohmann/json.hpp>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/formats/frozen_files.h"
#include "common/formats/manifest.h"
#include "common/formats/weight_shards.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {
namespace {

using OpenedFile = std::shared_ptr<arrow::io::RandomAccessFile>;

// Comes before a piece's name, in the key of its place in the metadata.
constexpr std::string_view kPiecePrefix = "piece:";

// Bytes that lie in one of the files.
struct Extent {
  size_t file;
  int64_t offset;
  int64_t size;
};

// A header, followed by extents of other files. The base class makes ReadAt of Seek and Read, under
// a lock.
class JoinedFile final : public arrow::io::RandomAccessFile {
 public:
  // Those of `files` that are null are opened when they are read.
  JoinedFile(std::string header, std::span<const Extent> extents, std::vector<std::string> paths,
             std::vector<OpenedFile> files)
      : header_(std::move(header)), paths_(std::move(paths)), files_(std::move(files)) {
    for (const Extent& extent : extents) {
      if (extent.size > 0) extents_.emplace(size_ += extent.size, extent);
    }
  }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return size_; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Status Seek(int64_t position) override {
    if (position < 0) return arrow::Status::Invalid("cannot read before the start");
    position_ = std::min(position, size_);
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t size, void* out) override {
    size = Available(size);
    for (int64_t done = 0; done < size;) {
      ARROW_ASSIGN_OR_RAISE(const int64_t count,
                            ReadSome(size - done, static_cast<char*>(out) + done));
      done += count;
      position_ += count;
    }
    return size;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> bytes,
                          arrow::AllocateBuffer(Available(size), arrow::system_memory_pool()));
    ARROW_RETURN_NOT_OK(Read(size, bytes->mutable_data()));
    return bytes;
  }

 private:
  int64_t Available(int64_t size) const { return std::clamp<int64_t>(size, 0, size_ - position_); }

  // Stops at the end of the header or of an extent.
  arrow::Result<int64_t> ReadSome(int64_t most, char* out) {
    if (position_ < std::ssize(header_)) {
      return static_cast<int64_t>(header_.copy(out, most, position_));
    }
    const auto& [end, extent] = *extents_.upper_bound(position_);
    const int64_t left = end - position_;
    const int64_t wanted = std::min(most, left);
    ARROW_ASSIGN_OR_RAISE(const OpenedFile file, FileAt(extent.file));
    ARROW_ASSIGN_OR_RAISE(const int64_t count,
                          file->ReadAt(extent.offset + extent.size - left, wanted, out));
    if (count == wanted) return count;
    return arrow::Status::IOError(paths_[extent.file], " shrank while it was read");
  }

  arrow::Result<OpenedFile> FileAt(size_t index) {
    if (files_[index] != nullptr) return files_[index];
    if (latest_.second == nullptr || latest_.first != index) {
      const absl::StatusOr<OpenedFile> file = OpenFile(paths_[index]);
      if (!file.ok()) return arrow::Status::IOError(file.status().message());
      latest_ = {index, *file};
    }
    return latest_.second;
  }

  std::string header_;
  std::vector<std::string> paths_;
  std::vector<OpenedFile> files_;
  std::pair<size_t, OpenedFile> latest_;
  // By where they end in this file.
  std::map<int64_t, Extent> extents_;
  int64_t size_ = std::ssize(header_);
  int64_t position_ = 0;
};

// Negative if the shape is not that of any tensor.
int64_t CountElements(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count)) return -1;
  }
  return count;
}

// A tensor that the metadata does not mention is whole.
absl::StatusOr<PiecePlace> PlaceOf(const TensorInfo& stored, const TensorMetadata& metadata) {
  const auto found = metadata.find(absl::StrCat(kPiecePrefix, stored.name));
  if (found == metadata.end()) return PiecePlace{{stored.name}, stored.shape};
  try {
    const auto place = nlohmann::json::parse(found->second);
    return PiecePlace{place.at("names").get<std::vector<std::string>>(),
                      place.at("shape").get<std::vector<int64_t>>(),
                      place.at("begin").get<int64_t>()};
  } catch (const nlohmann::json::exception&) {
    return Invalid("the place of piece ", stored.name, " is damaged");
  }
}

// Collects the pieces of one tensor.
struct JoinedTensor {
  struct Piece {
    int64_t begin;
    int64_t count;
    Extent bytes;
  };

  // Sorts the pieces, and works out the tensor's size.
  absl::Status Complete() {
    std::ranges::sort(pieces, {}, [](const Piece& it) { return std::pair(it.begin, it.count); });
    int64_t end = 0;
    for (const Piece& piece : pieces) {
      if (piece.begin < end) return Invalid("element ", piece.begin, " is stored twice");
      if (piece.begin > end) break;
      end += piece.count;
      info.size_bytes += piece.bytes.size;
    }
    if (end != CountElements(info.shape) || pieces.back().begin > end) {
      return Invalid("its pieces reach element ", end, ", but its shape is ",
                     ShapeText(info.shape));
    }
    element_bytes = end == 0 ? 0 : info.size_bytes / end;
    return absl::OkStatus();
  }

  TensorInfo info;
  std::vector<Piece> pieces;
  int64_t element_bytes = 0;
};

absl::Status AddPieces(const SafetensorsFile& file, size_t index,
                       std::map<std::string, JoinedTensor>& tensors) {
  for (const TensorInfo& stored : file.tensors()) {
    MUSTER_ASSIGN_OR_RETURN(const PiecePlace place, PlaceOf(stored, file.metadata()));
    for (const std::string& name : place.names) {
      JoinedTensor& tensor = tensors[name];
      if (tensor.pieces.empty()) tensor.info = {name, stored.dtype, place.shape};
      if (tensor.info.dtype != stored.dtype || tensor.info.shape != place.shape) {
        return Invalid("tensor ", name, " has another type or shape than its other pieces");
      }
      tensor.pieces.push_back(
          {place.begin, CountElements(stored.shape), {index, stored.offset, stored.size_bytes}});
    }
  }
  return absl::OkStatus();
}

// The files that stand for `name` in `folder`, if there are any.
absl::StatusOr<std::vector<std::string>> PiecesOfFile(const std::string& folder,
                                                      const std::string& name) {
  std::vector<std::string> paths;
  if (std::ranges::count(layout::kTensorFiles, name) == 0) return paths;
  if (name == layout::kModel) {
    const std::string index = JoinPath(folder, layout::kModelIndex);
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(index));
    if (facts.exists()) return WeightShards(index);
  }
  const absl::StatusOr<stored::v1::Manifest> manifest = ReadManifestOrUnconfirmed(folder);
  if (absl::IsDataLoss(manifest.status())) return paths;
  MUSTER_RETURN_IF_ERROR(manifest.status());
  for (const auto& file : manifest->files()) {
    if (!layout::IsPieceFileOf(file.name(), name)) continue;
    paths.push_back(JoinPath(folder, file.name()));
  }
  if (name != layout::kModel) return paths;
  for (const auto& file : FrozenFilesOf(*manifest)) {
    MUSTER_ASSIGN_OR_RETURN(paths.emplace_back(), PathOfFile(folder, file.name()));
  }
  return paths;
}

}  // namespace

std::string NotePiece(const PiecePlace& place, TensorMetadata& metadata) {
  const std::string name = absl::StrCat(place.names.front(), "@", place.begin);
  const nlohmann::json text = {
      {"names", place.names}, {"shape", place.shape}, {"begin", place.begin}};
  metadata[absl::StrCat(kPiecePrefix, name)] = text.dump();
  return name;
}

absl::StatusOr<OpenedFile> JoinTensorFiles(const std::string& name,
                                           std::span<const std::string> paths) {
  std::map<std::string, JoinedTensor> by_name;
  std::vector<OpenedFile> files;
  TensorMetadata metadata;
  for (const std::string& path : paths) {
    MUSTER_ASSIGN_OR_RETURN(const OpenedFile bytes, OpenFile(path));
    MUSTER_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::From(path, bytes));
    MUSTER_RETURN_IF_ERROR(At(path, AddPieces(file, files.size(), by_name)));
    if (files.empty()) metadata = file.metadata();
    // An open file outlives its removal. An open object does not, and holds what it has read ahead.
    files.push_back(IsObjectAddress(path) ? nullptr : bytes);
  }
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(kPiecePrefix); });

  std::vector<const JoinedTensor*> tensors;
  for (auto& [tensor_name, tensor] : by_name) {
    MUSTER_RETURN_IF_ERROR(At(absl::StrCat(name, ": tensor ", tensor_name), tensor.Complete()));
    tensors.push_back(&tensor);
  }
  // The widest types come first, so that each tensor is aligned in a copy of the view.
  std::ranges::stable_sort(tensors, std::greater(), &JoinedTensor::element_bytes);
  std::vector<TensorInfo> entries;
  std::vector<Extent> extents;
  for (const JoinedTensor* tensor : tensors) {
    entries.push_back(tensor->info);
    for (const JoinedTensor::Piece& piece : tensor->pieces) extents.push_back(piece.bytes);
  }
  return std::make_shared<JoinedFile>(SafetensorsHeader(entries, metadata), extents,
                                      std::vector<std::string>(paths.begin(), paths.end()),
                                      std::move(files));
}

absl::StatusOr<OpenedFile> OpenOrJoin(const std::string& path) {
  absl::StatusOr<OpenedFile> file = OpenFile(path);
  const size_t slash = path.rfind('/');
  if (!absl::IsNotFound(file.status()) || slash == std::string::npos) return file;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> pieces,
                          PiecesOfFile(path.substr(0, slash), path.substr(slash + 1)));
  return pieces.empty() ? file : JoinTensorFiles(path, pieces);
}

}  // namespace muster
