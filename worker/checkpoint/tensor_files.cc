#include "worker/checkpoint/tensor_files.h"

#include <algorithm>
#include <array>
#include <map>

#include <ATen/ops/from_blob.h>
#include <absl/crc/crc32c.h>
#include <arrow/buffer.h>

#include "common/files.h"
#include "common/status.h"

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

absl::StatusOr<at::Tensor> ReadTensor(const SafetensorsFile& file, const TensorInfo& stored,
                                      const at::Tensor& like) {
  if (like.sizes() != at::IntArrayRef(stored.shape)) {
    return Invalid("has shape ", ShapeText(stored.shape), ", but the model needs ",
                   ShapeText(like.sizes().vec()));
  }
  const auto* known = std::ranges::find(kTypeNames, stored.dtype, &TypeName::name);
  if (known == kTypeNames.end() || at::isFloatingType(known->type) != like.is_floating_point()) {
    return Invalid("has type ", stored.dtype, "; use ",
                   like.is_floating_point() ? "F32, F64, F16 or BF16" : "an integer type");
  }
  MUSTER_ASSIGN_OR_RETURN(const auto bytes, file.Read(stored));
  return at::from_blob(
      const_cast<uint8_t*>(bytes->data()), stored.shape, [bytes](void*) {}, known->type);
}

// Takes the tensor's names out of `unread`.
absl::Status Fill(const SafetensorsFile& file, const NamedTensor& tensor,
                  std::map<std::string, TensorInfo>& unread) {
  at::Tensor first;
  for (const std::string& name : tensor.names) {
    const auto stored = unread.extract(name);
    if (stored.empty()) continue;
    const std::string place = file.path() + ": tensor " + name;
    MUSTER_ASSIGN_OR_RETURN(const at::Tensor values,
                            At(place, ReadTensor(file, stored.mapped(), tensor.values)));
    if (!first.defined()) {
      tensor.values.copy_(first = values);
    } else if (!first.equal(values)) {
      return Invalid(place, " differs from ", tensor.names.front(), ", but the model ties them");
    }
  }
  return first.defined() ? absl::OkStatus() : file.Find(tensor.names.front()).status();
}

}  // namespace

absl::StatusOr<stored::v1::Manifest::File> WriteTensors(const std::string& folder,
                                                        std::string_view name,
                                                        std::span<const NamedTensor> tensors,
                                                        const TensorMetadata& metadata) {
  std::vector<TensorInfo> entries;
  std::vector<at::Tensor> on_host;
  std::vector<std::string_view> pieces(1);
  // The widest types come first, so that each tensor is aligned for readers that map the file.
  std::vector<NamedTensor> sorted(tensors.begin(), tensors.end());
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const NamedTensor& tensor) { return tensor.values.element_size(); });
  for (const NamedTensor& tensor : sorted) {
    const at::Tensor& values = on_host.emplace_back(tensor.values.cpu());
    const auto* known = std::ranges::find(kTypeNames, values.scalar_type(), &TypeName::type);
    if (known == kTypeNames.end())
      return Invalid(tensor.names.front(), " has a type that cannot be saved");
    for (const std::string& alias : tensor.names) {
      entries.push_back({alias, std::string(known->name), values.sizes().vec(),
                         static_cast<int64_t>(values.nbytes())});
      pieces.emplace_back(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
    }
  }
  const std::string header = SafetensorsHeader(entries, metadata);
  pieces[0] = header;
  MUSTER_RETURN_IF_ERROR(WriteFile(JoinPath(folder, name), pieces));

  stored::v1::Manifest::File file;
  file.set_name(name);
  absl::crc32c_t crc{0};
  for (const std::string_view piece : pieces) {
    crc = absl::ExtendCrc32c(crc, piece);
    file.set_size_bytes(file.size_bytes() + std::ssize(piece));
  }
  file.set_crc32c(static_cast<uint32_t>(crc));
  return file;
}

absl::Status ReadTensors(const std::string& path, std::span<const NamedTensor> tensors) {
  MUSTER_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  std::map<std::string, TensorInfo> unread;
  for (const TensorInfo& stored : file.tensors()) unread[stored.name] = stored;
  for (const NamedTensor& tensor : tensors) MUSTER_RETURN_IF_ERROR(Fill(file, tensor, unread));
  if (unread.empty()) return absl::OkStatus();
  return Invalid(path, ": tensor ", unread.begin()->first, " is not part of the model");
}

}  // namespace muster
