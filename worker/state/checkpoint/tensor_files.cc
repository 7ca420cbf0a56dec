#include "worker/state/checkpoint/tensor_files.h"

#include <algorithm>
#include <array>
#include <map>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <absl/crc/crc32c.h>
#include <arrow/buffer.h>

#include "common/base/status.h"
#include "common/formats/tensor_pieces.h"
#include "common/formats/weight_shards.h"
#include "common/spec/output_layout.h"
#include "worker/base/slice.h"

namespace muster {
namespace {

struct TypeName {
  at::ScalarType type;
  std::string_view name;
};

constexpr std::array<TypeName, 10> kTypeNames = {{{at::kFloat, "F32"},
                                                  {at::kDouble, "F64"},
                                                  {at::kHalf, "F16"},
                                                  {at::kBFloat16, "BF16"},
                                                  {at::kLong, "I64"},
                                                  {at::kInt, "I32"},
                                                  {at::kShort, "I16"},
                                                  {at::kChar, "I8"},
                                                  {at::kByte, "U8"},
                                                  {at::kBool, "BOOL"}}};

const TypeName* TypeOf(const TensorInfo& stored) {
  return std::ranges::find(kTypeNames, stored.dtype, &TypeName::name);
}

absl::Status CheckFit(const TensorInfo& stored, const at::Tensor& like) {
  if (like.sizes() != at::IntArrayRef(stored.shape)) {
    return Invalid("has shape ", ShapeText(stored.shape), ", but the model needs ",
                   ShapeText(like.sizes().vec()));
  }
  const TypeName* known = TypeOf(stored);
  if (known == kTypeNames.end() || at::isFloatingType(known->type) != like.is_floating_point()) {
    return Invalid("has type ", stored.dtype, "; use ",
                   like.is_floating_point() ? "F32, F64, F16 or BF16" : "an integer type");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> HeaderOf(std::span<const NamedTensor> tensors,
                                     const TensorMetadata& metadata) {
  std::vector<TensorInfo> entries;
  for (const NamedTensor& tensor : tensors) {
    const at::Tensor& values = tensor.values;
    const auto* known = std::ranges::find(kTypeNames, values.scalar_type(), &TypeName::type);
    if (known == kTypeNames.end())
      return Invalid(tensor.names.front(), " has a type that cannot be saved");
    for (const std::string& name : tensor.names) {
      entries.push_back({name, std::string(known->name), values.sizes().vec(),
                         static_cast<int64_t>(values.nbytes())});
    }
  }
  std::string header = SafetensorsHeader(entries, metadata);
  if (std::ssize(header) <= kMaxSafetensorsHeaderBytes) return header;
  return Invalid(entries.size(), " tensors are more than a safetensors header has room for");
}

absl::StatusOr<stored::v1::Manifest::File> WriteWithChecksum(
    const std::string& folder, std::string_view name,
    absl::FunctionRef<absl::Status(Append)> produce) {
  stored::v1::Manifest::File file;
  file.set_name(name);
  MUSTER_RETURN_IF_ERROR(StreamToFile(JoinPath(folder, name), [&](Append append) {
    return produce([&](std::string_view piece) {
      file.set_crc32c(
          static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{file.crc32c()}, piece)));
      file.set_size_bytes(file.size_bytes() + std::ssize(piece));
      return append(piece);
    });
  }));
  return file;
}

}  // namespace

absl::Status EncodeTensors(std::span<const NamedTensor> tensors, const TensorMetadata& metadata,
                           Append append) {
  // The widest types come first, so that each tensor is aligned for readers that map the file.
  std::vector<NamedTensor> sorted(tensors.begin(), tensors.end());
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const NamedTensor& tensor) { return tensor.values.element_size(); });
  MUSTER_ASSIGN_OR_RETURN(const std::string header, HeaderOf(sorted, metadata));
  MUSTER_RETURN_IF_ERROR(append(header));
  for (const NamedTensor& tensor : sorted) {
    MUSTER_ASSIGN_OR_RETURN(at::Tensor values, tensor.Load());
    values = values.cpu();
    for (size_t copy = 0; copy < tensor.names.size(); ++copy) {
      MUSTER_RETURN_IF_ERROR(
          append({static_cast<const char*>(values.const_data_ptr()), values.nbytes()}));
    }
  }
  return absl::OkStatus();
}

int64_t EncodedBytes(std::span<const NamedTensor> tensors) {
  size_t bytes = 0;
  for (const NamedTensor& tensor : tensors) bytes += tensor.names.size() * tensor.values.nbytes();
  return static_cast<int64_t>(bytes);
}

absl::StatusOr<stored::v1::Manifest::File> WriteTensors(const std::string& folder,
                                                        std::string_view name,
                                                        std::span<const NamedTensor> tensors,
                                                        const TensorMetadata& metadata) {
  return WriteWithChecksum(folder, name,
                           [&](Append append) { return EncodeTensors(tensors, metadata, append); });
}

absl::Status WriteModel(const std::string& folder, std::span<const NamedTensor> tensors,
                        const TensorMetadata& metadata, int64_t max_file_bytes) {
  std::vector<std::vector<NamedTensor>> shards;
  int64_t filled = 0;
  for (const NamedTensor& tensor : tensors) {
    const int64_t bytes = EncodedBytes({&tensor, 1});
    if (shards.empty() || filled + bytes > max_file_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += bytes;
  }
  if (shards.size() <= 1) return WriteTensors(folder, layout::kModel, tensors, metadata).status();
  std::map<std::string, std::string> files;
  for (int number = 0; const std::vector<NamedTensor>& shard : shards) {
    const std::string file = layout::ModelShard(++number, static_cast<int>(shards.size()));
    MUSTER_RETURN_IF_ERROR(WriteTensors(folder, file, shard, metadata).status());
    for (const NamedTensor& tensor : shard) {
      for (const std::string& name : tensor.names) files[name] = file;
    }
  }
  return WriteFile(JoinPath(folder, layout::kModelIndex),
                   ShardIndexText(files, EncodedBytes(tensors)));
}

absl::StatusOr<stored::v1::Manifest::File> WritePieces(
    const std::string& folder, std::string_view name, std::span<const TensorPiece> pieces,
    TensorMetadata metadata, absl::FunctionRef<absl::Status(Append)> append_next) {
  std::vector<NamedTensor> entries;
  for (const TensorPiece& piece : pieces) {
    entries.push_back({{NotePiece({piece.names, piece.shape, piece.begin}, metadata)},
                       Slice(piece.values, {0, piece.values.numel()})});
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string header, HeaderOf(entries, metadata));
  return WriteWithChecksum(folder, name, [&](Append append) {
    absl::Status status = append(header);
    for (size_t done = 0; status.ok() && done < pieces.size(); ++done) status = append_next(append);
    return status;
  });
}

absl::Status TensorFile::AddFile(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(SafetensorsFile file, SafetensorsFile::Open(path));
  for (const TensorInfo& info : file.tensors()) {
    const auto [entry, is_new] = stored_.try_emplace(info.name, files_.size(), info);
    if (is_new) continue;
    return Invalid(path, ": tensor ", info.name, " is also in ", files_[entry->second.file].path());
  }
  files_.push_back(std::move(file));
  return absl::OkStatus();
}

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  TensorFile result;
  result.path_ = path;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> shards, WeightShards(path));
  for (const std::string& shard : shards) MUSTER_RETURN_IF_ERROR(result.AddFile(shard));
  return result;
}

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path,
                                            std::span<const NamedTensor> expected) {
  MUSTER_ASSIGN_OR_RETURN(TensorFile result, Open(path));
  std::map<std::string, Stored> unclaimed = result.stored_;
  for (const NamedTensor& tensor : expected) {
    MUSTER_RETURN_IF_ERROR(result.CheckHas(tensor));
    for (const std::string& name : tensor.names) unclaimed.erase(name);
  }
  if (unclaimed.empty()) return result;
  return Invalid(path, ": tensor ", unclaimed.begin()->first, " is not part of the model");
}

absl::Status TensorFile::CheckHas(const NamedTensor& tensor) const {
  bool found = false;
  for (const std::string& name : tensor.names) {
    const auto stored = stored_.find(name);
    if (stored == stored_.end()) continue;
    found = true;
    MUSTER_RETURN_IF_ERROR(
        At(absl::StrCat(path_, ": tensor ", name), CheckFit(stored->second.info, tensor.values)));
  }
  if (found) return absl::OkStatus();
  if (files_.size() == 1) return files_.front().Find(tensor.names.front()).status();
  return Invalid(path_, ": none of its shards has the tensor ", tensor.names.front());
}

absl::Status TensorFile::Fill(const NamedTensor& tensor) const {
  at::Tensor first;
  for (const std::string& name : tensor.names) {
    const auto found = stored_.find(name);
    if (found == stored_.end()) continue;
    const SafetensorsFile& file = files_[found->second.file];
    const TensorInfo& stored = found->second.info;
    MUSTER_ASSIGN_OR_RETURN(const auto bytes, file.Read(stored));
    const at::Tensor values = at::from_blob(
        const_cast<uint8_t*>(bytes->data()), stored.shape, [bytes](void*) {}, TypeOf(stored)->type);
    if (!first.defined()) {
      tensor.values.copy_(first = values);
    } else if (!first.equal(values)) {
      return Invalid(file.path(), ": tensor ", name, " differs from ", tensor.names.front(),
                     ", but the model ties them");
    }
  }
  return absl::OkStatus();
}

absl::Status TensorFile::FillRange(const TensorPiece& piece) const {
  constexpr int64_t kElementsAtOnce = 4 << 20;
  const at::TensorOptions like = at::TensorOptions(at::kMeta).dtype(piece.values.scalar_type());
  MUSTER_RETURN_IF_ERROR(CheckHas({piece.names, at::empty(piece.shape, like)}));
  const auto name = std::ranges::find_if(
      piece.names, [&](const std::string& candidate) { return stored_.contains(candidate); });
  const auto& [file, stored] = stored_.at(*name);
  const at::ScalarType type = TypeOf(stored)->type;
  const auto width = static_cast<int64_t>(at::elementSize(type));
  for (const Range range : Pieces(piece.values.numel(), kElementsAtOnce)) {
    MUSTER_ASSIGN_OR_RETURN(
        const auto bytes,
        files_[file].Read(stored, (piece.begin + range.begin) * width, range.size() * width));
    Slice(piece.values, range)
        .copy_(at::from_blob(const_cast<uint8_t*>(bytes->data()), {range.size()}, type));
  }
  return absl::OkStatus();
}

absl::Status ReadPieces(const std::string& folder, std::span<const TensorPiece> pieces,
                        absl::FunctionRef<void()> on_piece) {
  std::map<TensorPiece::Part, TensorFile> files;
  for (const TensorPiece& piece : pieces) {
    if (!files.contains(piece.part)) {
      const std::string_view name = layout::kTensorFiles.at(static_cast<size_t>(piece.part));
      MUSTER_ASSIGN_OR_RETURN(files[piece.part], TensorFile::Open(JoinPath(folder, name)));
    }
    MUSTER_RETURN_IF_ERROR(files[piece.part].FillRange(piece));
    on_piece();
  }
  return absl::OkStatus();
}

absl::Status ReadTensors(const std::string& path, std::span<const NamedTensor> tensors) {
  MUSTER_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path, tensors));
  for (const NamedTensor& tensor : tensors) MUSTER_RETURN_IF_ERROR(file.Fill(tensor));
  return absl::OkStatus();
}

}  // namespace muster
