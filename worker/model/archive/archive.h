#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>

#include "worker/model/archive/zip_checksums.h"

namespace caffe2::serialize {
class PyTorchStreamReader;
}

namespace muster {

// A view of one of an archive's records, which is known to stay within `bytes`.
struct StoredTensor {
  // Two that are equal are one tensor.
  auto operator<=>(const StoredTensor&) const = default;

  std::string record;
  at::ScalarType type = at::kFloat;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool requires_grad = false;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Reads the zip file that torch.export.save writes. Nothing in it is unpickled.
class Archive {
 public:
  static absl::StatusOr<Archive> Open(const std::string& path);

  // The program, as JSON.
  const std::string& program() const { return program_; }
  // Weights and constants, by their names in the module.
  const StoredTensors& tensors() const { return tensors_; }
  // The file beside it that muster.export has named for evaluation; empty if there is none.
  const std::string& evaluation_file() const { return evaluation_file_; }
  // Whether muster.export has compared its gradients with the module's.
  bool checked() const { return checked_; }

  absl::StatusOr<at::Tensor> Read(const StoredTensor& tensor) const;
  // The bytes of an archive with the same graph and constants, once the program has been read.
  absl::StatusOr<std::string> WithoutWeights() const;

 private:
  absl::Status ReadIndex();
  absl::StatusOr<std::string> Text(const std::string& record) const;

  std::shared_ptr<caffe2::serialize::PyTorchStreamReader> zip_;
  ZipChecksums checksums_;
  std::string program_;
  StoredTensors tensors_;
  std::string evaluation_file_;
  bool checked_ = false;
};

// Adds the tensors that a *_config.json in `folder` describes.
absl::Status ReadTensorIndex(std::string_view text, const std::string& folder,
                             StoredTensors& tensors);

}  // namespace muster
