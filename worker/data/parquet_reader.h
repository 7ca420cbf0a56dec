#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <arrow/type_fwd.h>

namespace parquet::arrow {
class FileReader;
}

namespace muster {

// Reads a Parquet file column by column, in bounded memory, and verifies its pages' checksums.
class ParquetReader {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const arrow::Array& rows)>;

  static absl::StatusOr<ParquetReader> Open(const std::string& path);

  const arrow::Schema& schema() const { return *schema_; }
  int64_t rows() const { return rows_; }
  // The file and the column, for errors.
  std::string PlaceOf(int column) const;

  absl::Status Scan(int column, Visitor visit) const;
  // Visits only the first `rows`, and decodes `at_once` of them at a time.
  absl::Status Scan(int column, int64_t rows, int64_t at_once, Visitor visit) const;
  // The sizes of a row's nested lists of numbers, by the first row. Empty for other columns.
  absl::StatusOr<std::vector<int64_t>> RowShape(int column) const;
  // The size of each row's outermost list in such a column. It refuses a row without values.
  absl::StatusOr<std::vector<int64_t>> RowLengths(int column) const;
  // Visits the numbers within such a column, and refuses a row of another shape. With a first size
  // of 0, rows may have any length.
  absl::Status ScanValues(int column, std::span<const int64_t> row_shape, Visitor visit) const;
  // Converts `rows` to Arrow's type large_utf8.
  absl::StatusOr<std::shared_ptr<arrow::Array>> AsText(int column, const arrow::Array& rows) const;

 private:
  std::string path_;
  std::shared_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<arrow::Schema> schema_;
  int64_t rows_ = 0;
};

bool HoldsNumbers(const arrow::DataType& type);
// The type within any nested lists.
const arrow::DataType& ItemType(const arrow::DataType& type);

}  // namespace muster
