#include "common/formats/safetensors.h"

#include <algorithm>
#include <bit>

#include <absl/strings/str_join.h>
#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <nlohmann/json.hpp>

#include "common/base/status.h"
#include "common/formats/tensor_pieces.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"

namespace muster {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxDataHeaderBytes = int64_t{16} << 20;
constexpr int kMaxHeaderDepth = 4;
constexpr size_t kMaxNamesShown = 12;
constexpr const char* kMetadataKey = "__metadata__";

// 0 for an unknown type.
int64_t ElementBytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  if (dtype == "I8" || dtype == "U8" || dtype == "BOOL" || dtype.starts_with("F8_")) return 1;
  return 0;
}

bool IsListOfSizes(const Json& list) {
  return list.is_array() && std::ranges::all_of(list, [](const Json& item) {
           return item.is_number_unsigned() && item.get<int64_t>() >= 0;
         });
}

// Throws if the entry lacks a field.
absl::StatusOr<TensorInfo> ParseTensor(const Json& entry, int64_t data_start, int64_t file_size) {
  const Json& offsets = entry.at("data_offsets");
  if (!IsListOfSizes(entry.at("shape")) || !IsListOfSizes(offsets) || offsets.size() != 2) {
    return Invalid("its shape or offsets are not lists of sizes");
  }
  TensorInfo tensor{.dtype = entry.at("dtype"), .shape = entry.at("shape")};
  tensor.size_bytes = ElementBytes(tensor.dtype);
  if (tensor.size_bytes == 0) return Invalid("unknown type ", tensor.dtype);
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(tensor.size_bytes, extent, &tensor.size_bytes)) {
      return Invalid("the shape ", ShapeText(tensor.shape), " is too large");
    }
  }
  const int64_t begin = offsets[0];
  const int64_t end = offsets[1];
  if (end - begin != tensor.size_bytes) {
    return Invalid("the shape ", ShapeText(tensor.shape), " needs ", tensor.size_bytes,
                   " bytes, but it has ", end - begin);
  }
  if (end > file_size - data_start) return Invalid("ends past the file's end; is it truncated?");
  tensor.offset = data_start + begin;
  return tensor;
}

}  // namespace

std::string ShapeText(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string SafetensorsHeader(std::span<const TensorInfo> tensors, const TensorMetadata& metadata) {
  Json header = {{kMetadataKey, metadata}};
  int64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.size_bytes}}};
    offset += tensor.size_bytes;
  }
  std::string text = header.dump();
  // Padding aligns the tensors for readers that map the file.
  text.resize((text.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::Map(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(auto file, MapFile(path));
  return From(path, std::move(file), kMaxDataHeaderBytes);
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::Open(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(auto file, OpenOrJoin(path));
  return From(path, std::move(file));
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::From(
    const std::string& name, std::shared_ptr<arrow::io::RandomAccessFile> file,
    int64_t max_header_bytes) {
  SafetensorsFile result;
  result.path_ = name;
  result.file_ = std::move(file);
  try {
    MUSTER_RETURN_IF_ERROR(At(name, result.ReadHeader(max_header_bytes)));
  } catch (const Json::exception& error) {
    return Invalid(name, ": the safetensors header is damaged: ", error.what());
  }
  return result;
}

int SafetensorsFile::descriptor() const {
  const auto* mapped = dynamic_cast<const arrow::io::MemoryMappedFile*>(file_.get());
  return mapped == nullptr ? -1 : mapped->file_descriptor();
}

absl::Status SafetensorsFile::ReadHeader(int64_t max_bytes) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, FromArrow(file_->GetSize()));
  int64_t length = 0;
  if (size >= kLengthBytes) {
    MUSTER_RETURN_IF_ERROR(FromArrow(file_->ReadAt(0, kLengthBytes, &length)).status());
  }
  if (length <= 0 || length > size - kLengthBytes) {
    return Invalid("is not a safetensors file, or is truncated");
  }
  if (length > max_bytes) {
    return Invalid("the header has ", length, " bytes; the limit is ", max_bytes);
  }
  MUSTER_ASSIGN_OR_RETURN(const auto text, FromArrow(file_->ReadAt(kLengthBytes, length)));
  // The first pass keeps nothing, so that its cost stays linear in the number of tensors.
  std::ignore = Json::parse(std::string_view(*text), [](int depth, auto event, Json& /*value*/) {
    if (depth > kMaxHeaderDepth) throw Json::other_error::create(0, "nested too deeply", nullptr);
    return event != Json::parse_event_t::key;
  });
  const Json header = Json::parse(std::string_view(*text));
  if (!header.is_object()) return Invalid("is not a safetensors file");
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) {
      if (!entry.is_null()) metadata_ = entry.get<TensorMetadata>();
      continue;
    }
    MUSTER_ASSIGN_OR_RETURN(TensorInfo tensor,
                            At("tensor " + name, ParseTensor(entry, kLengthBytes + length, size)));
    tensor.name = name;
    tensors_.push_back(std::move(tensor));
  }
  std::ranges::stable_sort(tensors_, {}, &TensorInfo::offset);
  return absl::OkStatus();
}

absl::StatusOr<TensorInfo> SafetensorsFile::Find(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &TensorInfo::name);
  if (found != tensors_.end()) return *found;
  std::vector<std::string_view> names;
  for (size_t i = 0; i < std::min(tensors_.size(), kMaxNamesShown); ++i) {
    names.push_back(tensors_[i].name);
  }
  if (tensors_.size() > kMaxNamesShown) names.emplace_back("...");
  return absl::NotFoundError(absl::StrCat(path_, ": has no tensor named ", name, "; it holds ",
                                          names.empty() ? "none" : absl::StrJoin(names, ", ")));
}

absl::StatusOr<std::shared_ptr<arrow::Buffer>> SafetensorsFile::Read(
    const TensorInfo& tensor) const {
  return Read(tensor, 0, tensor.size_bytes);
}

absl::StatusOr<std::shared_ptr<arrow::Buffer>> SafetensorsFile::Read(const TensorInfo& tensor,
                                                                     int64_t offset,
                                                                     int64_t size) const {
  MUSTER_ASSIGN_OR_RETURN(auto bytes,
                          At(path_, FromArrow(file_->ReadAt(tensor.offset + offset, size))));
  if (bytes->size() != size) return absl::DataLossError(path_ + ": shrank while it was read");
  return bytes;
}

}  // namespace muster
