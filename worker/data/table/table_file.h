#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/status.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/data_limits.h"
#include "worker/data/row_places.h"
#include "worker/data/table/column_builder.h"
#include "worker/data/table/column_names.h"

namespace muster {

// Where a file's rows go.
struct TableSink {
  // One for each of the file's columns; null for those that are not wanted.
  std::vector<ColumnBuilder*> columns;
  RowPlaces* places = nullptr;
  // The most rows that one CSV file may have.
  int64_t max_csv_rows = 0;
  std::vector<std::string>* notices = nullptr;
  // Blank records and those that look like totals are rows too.
  bool keeps_all_rows = false;
};

inline absl::Status TooManyCsvCells(const std::string& path) {
  return Invalid(path, ": is past the limit of ", kMaxCsvCells,
                 " cells in a CSV file; split it, or save it as Parquet");
}

// An open CSV or Parquet file whose header has been read.
class TableFile {
 public:
  virtual ~TableFile() = default;

  virtual const ColumnNames& names() const = 0;
  // Whether the file says that this column is a data frame's index.
  virtual bool IsIndex(std::string_view /*name*/) const { return false; }
  // At most the rows that it holds, found quickly and in little memory. It may stop past `most`.
  virtual absl::StatusOr<int64_t> CountRows(int64_t most) const = 0;
  // May be called once. After an error the sink's content is garbage.
  virtual absl::Status ReadRows(const TableSink& sink) = 0;
};

// `known_column` is a name that the header should hold.
absl::StatusOr<std::unique_ptr<TableFile>> OpenCsvFile(const std::string& path,
                                                       const v1::Csv& options,
                                                       std::string_view known_column);

// A column of lists becomes the columns NAME[0], NAME[1], ..., unless `data` excludes it. The
// decimal mark of `data.csv` is for numbers that are stored as text.
absl::StatusOr<std::unique_ptr<TableFile>> OpenParquetFile(const std::string& path,
                                                           const v1::Data& data);

}  // namespace muster
