#include "worker/data/tensor_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <string>
#include <utility>

#include <arrow/buffer.h>
#include <arrow/util/float16.h>

#include "common/status.h"
#include "worker/data/data_limits.h"

namespace muster {
namespace {

struct Half {
  uint16_t bits;
  explicit operator double() const { return arrow::util::Float16::FromBits(bits).ToDouble(); }
};

struct BrainFloat {
  uint16_t bits;
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Boolean {
  uint8_t byte;
  explicit operator double() const { return byte != 0 ? 1 : 0; }
};

template <typename Element>
void Decode(const uint8_t* bytes, std::span<double> values) {
  for (double& value : values) {
    // A copy, because the map need not be aligned.
    Element element{};
    std::memcpy(&element, bytes, sizeof(element));
    value = static_cast<double>(element);
    bytes += sizeof(element);
  }
}

}  // namespace

TensorRows::Decoder TensorRows::DecoderOf(std::string_view dtype) {
  if (dtype == "F64") return Decode<double>;
  if (dtype == "F32") return Decode<float>;
  if (dtype == "F16") return Decode<Half>;
  if (dtype == "BF16") return Decode<BrainFloat>;
  if (dtype == "I64") return Decode<int64_t>;
  if (dtype == "I32") return Decode<int32_t>;
  if (dtype == "I16") return Decode<int16_t>;
  if (dtype == "I8") return Decode<int8_t>;
  if (dtype == "U64") return Decode<uint64_t>;
  if (dtype == "U32") return Decode<uint32_t>;
  if (dtype == "U16") return Decode<uint16_t>;
  if (dtype == "U8") return Decode<uint8_t>;
  if (dtype == "BOOL") return Decode<Boolean>;
  return nullptr;
}

absl::Status TensorRows::Append(const SafetensorsFile& file, const TensorInfo& tensor) {
  const std::string place = absl::StrCat(file.path(), ": ", tensor.name);
  const Decoder decode = DecoderOf(tensor.dtype);
  if (decode == nullptr) return Invalid(place, " has the type ", tensor.dtype, "; save it as F32");
  if (tensor.shape.empty() || tensor.size_bytes == 0) {
    return Invalid(place, " has the shape ", ShapeText(tensor.shape),
                   ", so no rows with values; save it as [rows, ...]");
  }
  std::vector<int64_t> row_shape(tensor.shape.begin() + 1, tensor.shape.end());
  std::erase(row_shape, 1);
  int64_t width = 1;
  for (const int64_t extent : row_shape) width *= extent;
  if (width > kMaxWidth) {
    return Invalid(place, " has ", width, " values in a row, and the limit is ", kMaxWidth,
                   "; check that its first dimension counts the rows");
  }
  if (!parts_.empty() && row_shape != row_shape_) {
    return Invalid(place, " has the shape ", ShapeText(tensor.shape),
                   ", but the rows of the file before it are ", ShapeText(row_shape_),
                   "; give all files the same shape after the first dimension");
  }
  MUSTER_ASSIGN_OR_RETURN(auto mapping, file.Read(tensor));
  parts_.push_back({.mapping = std::move(mapping),
                    .first_row = rows_,
                    .row_bytes = tensor.size_bytes / tensor.shape[0],
                    .decode = decode,
                    .is_float = tensor.dtype == "F32"});
  row_shape_ = std::move(row_shape);
  rows_ += tensor.shape[0];
  width_ = width;
  return absl::OkStatus();
}

const uint8_t* TensorRows::Part::Bytes(int64_t row) const {
  return mapping->data() + ((row - first_row) * row_bytes);
}

const TensorRows::Part& TensorRows::PartOf(int64_t row) const {
  return *std::prev(std::ranges::upper_bound(parts_, row, {}, &Part::first_row));
}

void TensorRows::Read(int64_t row, std::span<double> values) const {
  const Part& part = PartOf(row);
  part.decode(part.Bytes(row), values);
}

void TensorRows::Gather(std::span<const int64_t> rows, std::span<const Scaling> scalings,
                        float* values) const {
  std::vector<double> wide;
  for (const int64_t row : rows) {
    const Part& part = PartOf(row);
    if (part.is_float && scalings.empty()) {
      std::memcpy(values, part.Bytes(row), part.row_bytes);
    } else {
      wide.resize(width_);
      part.decode(part.Bytes(row), wide);
      for (size_t i = 0; i < scalings.size(); ++i) wide[i] = scalings[i].Apply(wide[i]);
      std::ranges::transform(wide, values, [](double value) { return static_cast<float>(value); });
    }
    values += width_;
  }
}

}  // namespace muster
