#include "worker/data/tensors/tensor_rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <arrow/buffer.h>
#include <arrow/util/float16.h>

#include "common/base/status.h"
#include "common/machine/limits.h"

namespace muster {
namespace {

constexpr int64_t kScanValues = 2048;
// Below this, a system call for a row costs about as much as training on it.
constexpr int64_t kShortRowBytes = 1024;
// Files of short rows may take one part in this many of the memory.
constexpr int64_t kMemoryParts = 4;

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

template <typename Value>
using Converter = void (*)(const uint8_t* bytes, std::span<Value> values);

template <typename Element, typename Value>
void Convert(const uint8_t* bytes, std::span<Value> values) {
  if constexpr (std::is_same_v<Element, Value>) {
    std::memcpy(values.data(), bytes, values.size_bytes());
  } else {
    // A double does not hold every int64.
    using Wide = std::conditional_t<std::is_integral_v<Element> && std::is_integral_v<Value>,
                                    int64_t, double>;
    for (Value& value : values) {
      // A copy, because the map need not be aligned.
      Element element{};
      std::memcpy(&element, bytes, sizeof(element));
      value = static_cast<Value>(static_cast<Wide>(element));
      bytes += sizeof(element);
    }
  }
}

// The values in a row, or 0 if there can be no such row. With no rows, the file does not bound it.
int64_t WidthOf(std::span<const int64_t> shape) {
  if (shape.empty()) return 0;
  int64_t width = 1;
  for (const int64_t extent : shape.subspan(1)) {
    if (__builtin_mul_overflow(width, extent, &width)) return 0;
  }
  return width;
}

// About every second row of a shuffled batch is below the last, and otherwise one for a partition.
bool IsShuffled(std::span<const int64_t> rows) {
  size_t descents = 0;
  for (size_t i = 1; i < rows.size(); ++i) descents += rows[i] < rows[i - 1] ? 1 : 0;
  return 4 * descents > rows.size();
}

}  // namespace

struct TensorRows::ElementType {
  template <typename Element>
  static constexpr ElementType Of(std::string_view name) {
    return {name,
            sizeof(Element),
            std::is_integral_v<Element> || std::is_same_v<Element, Boolean>,
            {Convert<Element, double>, Convert<Element, float>, Convert<Element, int64_t>}};
  }

  // Null for a type that is not supported.
  static const ElementType* Named(std::string_view name) {
    static constexpr std::array kTypes = {
        Of<double>("F64"),   Of<float>("F32"),    Of<Half>("F16"),     Of<BrainFloat>("BF16"),
        Of<int64_t>("I64"),  Of<int32_t>("I32"),  Of<int16_t>("I16"),  Of<int8_t>("I8"),
        Of<uint64_t>("U64"), Of<uint32_t>("U32"), Of<uint16_t>("U16"), Of<uint8_t>("U8"),
        Of<Boolean>("BOOL")};
    const auto* found = std::ranges::find(kTypes, name, &ElementType::name);
    return found == kTypes.end() ? nullptr : found;
  }

  std::string_view name;
  size_t bytes;
  bool integral;
  std::tuple<Converter<double>, Converter<float>, Converter<int64_t>> converters;
};

absl::Status TensorRows::Append(const SafetensorsFile& file, const TensorInfo& tensor) {
  const std::string place = absl::StrCat(file.path(), ": ", tensor.name);
  const ElementType* type = ElementType::Named(tensor.dtype);
  if (type == nullptr) return Invalid(place, " has the type ", tensor.dtype, "; save it as F32");
  const int64_t width = WidthOf(tensor.shape);
  if (width == 0) {
    return Invalid(place, " has the shape ", ShapeText(tensor.shape),
                   ", so no rows with values; save it as [rows, ...]");
  }
  std::vector<int64_t> row_shape(tensor.shape.begin() + 1, tensor.shape.end());
  std::erase(row_shape, 1);
  if (width_ != 0 && row_shape != row_shape_) {
    return Invalid(place, " has the shape ", ShapeText(tensor.shape),
                   ", but the rows of the file before it are ", ShapeText(row_shape_),
                   "; give all files the same shape after the first dimension");
  }
  width_ = width;
  row_shape_ = std::move(row_shape);
  if (tensor.shape[0] == 0) return absl::OkStatus();
  // All of it, since a page fault maps the tensor's neighbours too.
  TensorInfo everything;
  for (const TensorInfo& other : file.tensors()) {
    everything.size_bytes = std::max(everything.size_bytes, other.offset + other.size_bytes);
  }
  MUSTER_ASSIGN_OR_RETURN(const auto mapping, file.Read(everything));
  parts_.push_back({.file = mapping,
                    .reader = std::make_shared<RowReader>(file.descriptor()),
                    .detector = ChangeDetector(file.path(), file.descriptor()),
                    .bytes = mapping->data() + tensor.offset,
                    .type = type,
                    .first_row = rows_,
                    .end_row = rows_ + tensor.shape[0]});
  // For the header, which has been read.
  const std::span<const uint8_t> whole = mapping->span_as<uint8_t>();
  budget_->Charge(whole, whole.first(1));
  reach_ += std::min<size_t>(mapping->size(), tensor.size_bytes + (2 * PageBudget::kBlockBytes));
  file_bytes_ += mapping->size();
  static const int64_t memory = AvailableMemory();
  short_rows_fit_ =
      tensor.size_bytes / tensor.shape[0] < kShortRowBytes && file_bytes_ <= memory / kMemoryParts;
  rows_ += tensor.shape[0];
  integral_ &= type->integral;
  return absl::OkStatus();
}

const TensorRows::Part& TensorRows::PartOf(int64_t row) const {
  return *std::ranges::upper_bound(parts_, row, {}, &Part::end_row);
}

bool TensorRows::StaysResident(std::span<const int64_t> rows) const {
  return reach_ <= PageBudget::kBytes || (short_rows_fit_ && IsShuffled(rows));
}

const uint8_t* TensorRows::AddressOf(const Part& part, int64_t start) const {
  return part.bytes + ((start - (part.first_row * width_)) * part.type->bytes);
}

template <typename Value>
void TensorRows::Decode(const Part& part, int64_t start, std::span<Value> values) const {
  const ChangeDetector::Reading reading;
  const uint8_t* bytes = AddressOf(part, start);
  const std::span mapped(bytes, values.size() * part.type->bytes);
  const bool fits = reach_ <= PageBudget::kBytes;
  const uint8_t* copy = fits || budget_->Continues(mapped)
                            ? nullptr
                            : part.reader->Read(bytes - part.file->data(), mapped.size());
  std::get<Converter<Value>>(part.type->converters)(copy != nullptr ? copy : bytes, values);
  if (!fits && copy == nullptr) budget_->Charge(part.file->span_as<uint8_t>(), mapped);
}

void TensorRows::Read(int64_t row, std::span<float> values) const {
  Decode(PartOf(row), row * width_, values);
}

void TensorRows::Read(int64_t row, std::span<int64_t> values) const {
  Decode(PartOf(row), row * width_, values);
}

template <typename Value>
void TensorRows::Gather(std::span<const int64_t> rows, Value* values) const {
  const ChangeDetector::Reading reading;
  const bool resident = StaysResident(rows);
  if (resident) {
    // So that the cache misses overlap.
    for (const int64_t row : rows) __builtin_prefetch(AddressOf(PartOf(row), row * width_));
  }
  while (!rows.empty()) {
    const Part& part = PartOf(rows[0]);
    // Rows that follow each other in a file are read together.
    const int64_t most = std::min(std::ssize(rows), part.end_row - rows[0]);
    int64_t count = 1;
    while (count < most && rows[count] == rows[0] + count) ++count;
    const std::span run(values, count * width_);
    if (resident) {
      std::get<Converter<Value>>(part.type->converters)(AddressOf(part, rows[0] * width_), run);
    } else {
      Decode(part, rows[0] * width_, run);
    }
    values += run.size();
    rows = rows.subspan(count);
  }
}

template void TensorRows::Gather(std::span<const int64_t>, double*) const;
template void TensorRows::Gather(std::span<const int64_t>, float*) const;
template void TensorRows::Gather(std::span<const int64_t>, int64_t*) const;

absl::Status TensorRows::CheckUnchanged(std::span<const int64_t> rows) const {
  const auto check = [](const Part& part) {
    return part.detector.Check(part.reader->descriptor());
  };
  if (rows.empty() || parts_.size() == 1) {
    for (const Part& part : parts_) MUSTER_RETURN_IF_ERROR(check(part));
  } else {
    std::vector<bool> checked(parts_.size());
    for (const int64_t row : rows) {
      const Part& part = PartOf(row);
      if (checked[&part - parts_.data()]) continue;
      checked[&part - parts_.data()] = true;
      MUSTER_RETURN_IF_ERROR(check(part));
    }
  }
  return parts_.empty() ? absl::OkStatus() : parts_.front().detector.CheckNoPageLost();
}

absl::Status TensorRows::Scan(const RowList& rows, Visitor visit) const {
  std::vector<double> buffer(kScanValues);
  for (int64_t i = 0; i < rows.size();) {
    // Rows that follow each other in a file are read together.
    const Part& part = PartOf(rows[i]);
    int64_t count = std::min({kScanValues, rows.size() - i, part.end_row - rows[i]});
    while (rows[i + count - 1] - rows[i] >= count) count /= 2;
    const int64_t end = (rows[i] + count) * width_;
    for (int64_t start = rows[i] * width_; start < end; start += kScanValues) {
      const std::span<double> values = std::span(buffer).first(std::min(kScanValues, end - start));
      Decode(part, start, values);
      MUSTER_RETURN_IF_ERROR(visit(start, values));
    }
    i += count;
  }
  return absl::OkStatus();
}

}  // namespace muster
