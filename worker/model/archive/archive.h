#pragma once

#include <map>
#include <memory>
#include <optional>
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
  // It was on the meta device, so the archive has only its type and shape.
  bool absent = false;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// How the tensors of a model's published checkpoint relate to those of its archive.
struct PublishedNames {
  // The other names that a tensor may have there, by each of its names in the module.
  std::map<std::string, std::vector<std::string>> aliases;
  // A tensor that the model lacks is harmless if its name contains one of these.
  std::vector<std::string> ignored;
};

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
  // Set only for an export from the meta device, which is one with absent tensors.
  const std::optional<PublishedNames>& published() const { return published_; }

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
  std::optional<PublishedNames> published_;
};

// Adds the tensors that a *_config.json in `folder` describes.
absl::Status ReadTensorIndex(std::string_view text, const std::string& folder,
                             StoredTensors& tensors);

}  // namespace muster
