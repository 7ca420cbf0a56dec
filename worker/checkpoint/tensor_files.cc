#include "worker/checkpoint/tensor_files.h"

#include <algorithm>

#include <ATen/ops/from_blob.h>
#include <absl/crc/crc32c.h>
#include <arrow/buffer.h>

#include "common/files.h"
#include "common/status.h"

namespace muster {
namespace {

absl::StatusOr<at::ScalarType> FloatingType(const std::string& dtype) {
  if (dtype == "F32") return at::kFloat;
  if (dtype == "F64") return at::kDouble;
  if (dtype == "F16") return at::kHalf;
  if (dtype == "BF16") return at::kBFloat16;
  return Invalid("has type ", dtype, "; use F32, F64, F16 or BF16");
}

absl::Status ReadTensor(const SafetensorsFile& file, const TensorInfo& stored,
                        const at::Tensor& values) {
  if (values.sizes() != at::IntArrayRef(stored.shape)) {
    return Invalid("has shape ", ShapeText(stored.shape), ", but the model needs ",
                   ShapeText(values.sizes().vec()));
  }
  MUSTER_ASSIGN_OR_RETURN(const at::ScalarType type, FloatingType(stored.dtype));
  MUSTER_ASSIGN_OR_RETURN(const auto bytes, file.Read(stored));
  values.copy_(at::from_blob(const_cast<uint8_t*>(bytes->data()), stored.shape, type));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<stored::v1::Manifest::File> WriteTensors(const std::string& folder,
                                                        std::string_view name,
                                                        std::span<const NamedTensor> tensors,
                                                        const TensorMetadata& metadata) {
  std::vector<TensorInfo> entries;
  std::vector<at::Tensor> on_host;
  std::vector<std::string_view> pieces(1);
  for (const NamedTensor& tensor : tensors) {
    const at::Tensor& values = on_host.emplace_back(tensor.values.cpu());
    entries.push_back(
        {tensor.name, "F32", values.sizes().vec(), static_cast<int64_t>(values.nbytes())});
    pieces.emplace_back(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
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
  for (const NamedTensor& tensor : tensors) {
    MUSTER_ASSIGN_OR_RETURN(const TensorInfo stored, file.Find(tensor.name));
    MUSTER_RETURN_IF_ERROR(
        At(path + ": tensor " + tensor.name, ReadTensor(file, stored, tensor.values)));
  }
  for (const TensorInfo& stored : file.tensors()) {
    if (std::ranges::find(tensors, stored.name, &NamedTensor::name) == tensors.end()) {
      return Invalid(path, ": tensor ", stored.name, " is not part of the model");
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
