#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <absl/status/status.h>

#include "common/safetensors.h"
#include "worker/data/scaling.h"

namespace muster {

// The tensors of one name in several mapped files, as one list of flattened rows.
class TensorRows {
 public:
  // Adds the rows of `tensor`, which must have the shape of those before them.
  absl::Status Append(const SafetensorsFile& file, const TensorInfo& tensor);

  int64_t rows() const { return rows_; }
  int64_t width() const { return width_; }

  // `values` has `width()` elements.
  void Read(int64_t row, std::span<double> values) const;
  // `scalings` has one for each element of a row, or none.
  void Gather(std::span<const int64_t> rows, std::span<const Scaling> scalings,
              float* values) const;

 private:
  using Decoder = void (*)(const uint8_t* bytes, std::span<double> values);

  struct Part {
    std::shared_ptr<arrow::Buffer> mapping;
    int64_t first_row = 0;
    int64_t row_bytes = 0;
    Decoder decode = nullptr;
    bool is_float = false;

    const uint8_t* Bytes(int64_t row) const;
  };

  // Null for a type that is not supported.
  static Decoder DecoderOf(std::string_view dtype);
  const Part& PartOf(int64_t row) const;

  std::vector<Part> parts_;
  std::vector<int64_t> row_shape_;
  int64_t rows_ = 0;
  int64_t width_ = 0;
};

}  // namespace muster
