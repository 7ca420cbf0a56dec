#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/image_rows.h"

namespace muster {

// Turns a model's outputs into a file, pass by pass.
class Predictions {
 public:
  virtual ~Predictions() = default;

  // The file's next bytes. `output` is [rows, ...], on any device.
  absl::StatusOr<std::string> Next(const at::Tensor& output);

 private:
  // Both get contiguous float32 or int64 on the host.
  virtual absl::StatusOr<std::string> Header(const at::Tensor& output) const = 0;
  virtual std::string Rows(const at::Tensor& output, int64_t first_row) const = 0;

  // The shape of the first output that was seen.
  std::vector<int64_t> shape_;
  int64_t rows_done_ = 0;
};

// A safetensors file whose tensor `output` has `rows` rows.
std::unique_ptr<Predictions> RawPredictions(int64_t rows);

// A line for each row: classes, probabilities or values in the label's units, as `loss` has it.
// Unless `images` is null, each line starts with its image's name.
std::unique_ptr<Predictions> CsvPredictions(v1::Loss loss, const stored::v1::Label& label,
                                            const ImageRows* images);

}  // namespace muster
