#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/formats/safetensors.h"
#include "worker/data/change_detector.h"
#include "worker/data/row_list.h"
#include "worker/data/tensors/page_budget.h"
#include "worker/data/tensors/row_reader.h"

namespace muster {

// The tensors of one name in several mapped files, as one list of flattened rows. It and its
// copies keep about PageBudget::kBytes of the files resident. Only short rows that are gathered in
// a shuffled order stay beyond that, and only if their files are small beside the memory.
class TensorRows {
 public:
  // `start` is row * width() + element for the first of `values`.
  using Visitor = absl::FunctionRef<absl::Status(int64_t start, std::span<const double> values)>;

  // Adds the rows of `tensor`, if any, which must have the shape of those before them. `file` must
  // come from SafetensorsFile::Map.
  absl::Status Append(const SafetensorsFile& file, const TensorInfo& tensor);

  int64_t rows() const { return rows_; }
  int64_t width() const { return width_; }
  // Whether no file has a floating type.
  bool integral() const { return integral_; }

  // Reads from the start of `row` on, within its file. The values must fit the type.
  void Read(int64_t row, std::span<float> values) const;
  void Read(int64_t row, std::span<int64_t> values) const;
  // Copies whole rows, one after another. `Value` is double, float or int64_t.
  template <typename Value>
  void Gather(std::span<const int64_t> rows, Value* values) const;
  // Visits the values of `rows` in pieces that stay in the cache, and stops at an error.
  absl::Status Scan(const RowList& rows, Visitor visit) const;
  // Has the contract of Dataset::CheckUnchanged.
  absl::Status CheckUnchanged(std::span<const int64_t> rows) const;

 private:
  struct ElementType;

  struct Part {
    std::shared_ptr<arrow::Buffer> file;
    std::shared_ptr<RowReader> reader;
    ChangeDetector detector;
    const uint8_t* bytes = nullptr;
    const ElementType* type = nullptr;
    int64_t first_row = 0;
    int64_t end_row = 0;
  };

  const Part& PartOf(int64_t row) const;
  bool StaysResident(std::span<const int64_t> rows) const;
  // For both, `start` is as for a Visitor.
  const uint8_t* AddressOf(const Part& part, int64_t start) const;
  template <typename Value>
  void Decode(const Part& part, int64_t start, std::span<Value> values) const;

  std::vector<Part> parts_;
  std::shared_ptr<PageBudget> budget_ = std::make_shared<PageBudget>();
  // The most that reading every row through the maps could make resident.
  size_t reach_ = 0;
  int64_t file_bytes_ = 0;
  bool short_rows_fit_ = false;
  std::vector<int64_t> row_shape_;
  int64_t rows_ = 0;
  int64_t width_ = 0;
  bool integral_ = true;
};

}  // namespace muster
