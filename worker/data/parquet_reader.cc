#include "worker/data/parquet_reader.h"

#include <algorithm>
#include <exception>
#include <numeric>
#include <utility>

#include <arrow/array/array_nested.h>
#include <arrow/chunked_array.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/memory_pool.h>
#include <parquet/arrow/reader.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"
#include "worker/data/data_limits.h"

namespace muster {
namespace {

using Array = std::shared_ptr<arrow::Array>;

constexpr int64_t kBatchRows = 4096;
constexpr int64_t kBatchRowsOfLists = 64;
constexpr int64_t kReadBytes = 1 << 20;
constexpr int64_t kMaxDecodedBytes = 256 << 20;

// A few bytes of a file can stand for gigabytes of text, which its metadata need not show.
arrow::MemoryPool* DecodingPool() {
  static auto* const counted = new arrow::ProxyMemoryPool(arrow::default_memory_pool());
  static auto* const capped = new arrow::CappedMemoryPool(counted, kMaxDecodedBytes);
  return capped;
}

absl::Status FromDecoder(const std::string& place, const arrow::Status& status) {
  if (!status.IsOutOfMemory()) return At(place, FromArrow(status));
  return Invalid(place, ": takes more than ", kMaxDecodedBytes >> 20, " MiB for one page or for ",
                 kBatchRows, " rows, and the limit for a category is ", kMaxCategoryBytes,
                 " bytes; list it in data.exclude, or write smaller pages");
}

// The Parquet library throws at some kinds of damage.
template <typename Function>
auto Guarded(const std::string& path, const Function& function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::exception& error) {
    return Invalid(path, ": cannot be read as Parquet: ", error.what());
  }
}

// Gives the items of all rows, and `check` each row's length, which is -1 for a null.
template <typename Lists>
absl::StatusOr<Array> FlattenAs(
    const arrow::Array& rows, absl::FunctionRef<absl::Status(int64_t row, int64_t length)> check) {
  const auto& lists = static_cast<const Lists&>(rows);
  for (int64_t row = 0; row < lists.length(); ++row) {
    MUSTER_RETURN_IF_ERROR(check(row, lists.IsNull(row) ? -1 : lists.value_length(row)));
  }
  return FromArrow(lists.Flatten(DecodingPool()));
}

absl::StatusOr<Array> Flatten(const arrow::Array& rows,
                              absl::FunctionRef<absl::Status(int64_t row, int64_t length)> check) {
  if (rows.type_id() == arrow::Type::LIST) return FlattenAs<arrow::ListArray>(rows, check);
  if (rows.type_id() == arrow::Type::LARGE_LIST)
    return FlattenAs<arrow::LargeListArray>(rows, check);
  return FlattenAs<arrow::FixedSizeListArray>(rows, check);
}

bool IsList(const arrow::DataType& type) {
  return type.id() == arrow::Type::LIST || type.id() == arrow::Type::LARGE_LIST ||
         type.id() == arrow::Type::FIXED_SIZE_LIST;
}

}  // namespace

bool HoldsNumbers(const arrow::DataType& type) {
  const arrow::Type::type id = type.id();
  return arrow::is_numeric(id) || arrow::is_decimal(id) || id == arrow::Type::BOOL;
}

const arrow::DataType& ItemType(const arrow::DataType& type) {
  const arrow::DataType* items = &type;
  while (IsList(*items)) items = items->field(0)->type().get();
  return *items;
}

absl::StatusOr<ParquetReader> ParquetReader::Open(const std::string& path) {
  return Guarded(path, [&]() -> absl::StatusOr<ParquetReader> {
    MUSTER_ASSIGN_OR_RETURN(auto file, OpenFile(path));
    parquet::ReaderProperties properties(DecodingPool());
    properties.set_page_checksum_verification(true);
    // Otherwise a column of a row group is read whole.
    properties.enable_buffered_stream();
    properties.set_buffer_size(kReadBytes);
    const std::string place = path + ": cannot be read as Parquet";
    parquet::arrow::FileReaderBuilder builder;
    MUSTER_RETURN_IF_ERROR(At(place, FromArrow(builder.Open(std::move(file), properties))));
    ParquetReader result;
    result.path_ = path;
    MUSTER_ASSIGN_OR_RETURN(result.reader_,
                            At(place, FromArrow(builder.memory_pool(DecodingPool())->Build())));
    MUSTER_RETURN_IF_ERROR(At(path, FromArrow(result.reader_->GetSchema(&result.schema_))));
    result.rows_ = std::max<int64_t>(result.reader_->parquet_reader()->metadata()->num_rows(), 0);
    return result;
  });
}

std::string ParquetReader::PlaceOf(int column) const {
  return absl::StrCat(path_, ": column ", Quoted(schema_->field(column)->name()));
}

absl::Status ParquetReader::Scan(int column, Visitor visit) const {
  const bool is_list = IsList(*schema_->field(column)->type());
  return Scan(column, rows_, is_list ? kBatchRowsOfLists : kBatchRows, visit);
}

absl::Status ParquetReader::Scan(int column, int64_t rows, int64_t at_once, Visitor visit) const {
  const std::string place = PlaceOf(column);
  return Guarded(path_, [&]() -> absl::Status {
    std::unique_ptr<parquet::arrow::ColumnReader> batches;
    MUSTER_RETURN_IF_ERROR(FromDecoder(place, reader_->GetColumn(column, &batches)));
    while (rows > 0) {
      std::shared_ptr<arrow::ChunkedArray> batch;
      MUSTER_RETURN_IF_ERROR(FromDecoder(place, batches->NextBatch(at_once, &batch)));
      if (batch == nullptr || batch->length() == 0 || batch->length() > rows) {
        return Invalid(place, ": has another number of rows than the file states; write it again");
      }
      rows -= batch->length();
      for (const Array& chunk : batch->chunks()) MUSTER_RETURN_IF_ERROR(visit(*chunk));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<int64_t>> ParquetReader::RowShape(int column) const {
  const arrow::DataType& type = *schema_->field(column)->type();
  std::vector<int64_t> shape;
  if (!IsList(type) || !HoldsNumbers(ItemType(type)) || rows_ == 0) return shape;
  MUSTER_RETURN_IF_ERROR(Scan(column, 1, 1, [&](const arrow::Array& row) -> absl::Status {
    for (Array items = row.Slice(0); IsList(*items->type());) {
      MUSTER_ASSIGN_OR_RETURN(items, Flatten(*items->Slice(0, 1), [&](int64_t, int64_t length) {
                                shape.push_back(length);
                                if (length > 0) return absl::OkStatus();
                                return Invalid(PlaceOf(column),
                                               ": row 0 has no values; fill it in");
                              }));
    }
    return absl::OkStatus();
  }));
  return shape;
}

absl::StatusOr<std::vector<int64_t>> ParquetReader::RowLengths(int column) const {
  std::vector<int64_t> lengths;
  const auto add = [&](int64_t /*list*/, int64_t length) {
    lengths.push_back(length);
    if (length > 0) return absl::OkStatus();
    return Invalid(PlaceOf(column), ": row ", lengths.size() - 1, " has no values; leave it out");
  };
  MUSTER_RETURN_IF_ERROR(
      Scan(column, [&](const arrow::Array& rows) { return Flatten(rows, add).status(); }));
  return lengths;
}

absl::Status ParquetReader::ScanValues(int column, std::span<const int64_t> row_shape,
                                       Visitor visit) const {
  int64_t first_row = 0;
  return Scan(column, [&](const arrow::Array& rows) -> absl::Status {
    Array items = rows.Slice(0);
    // How many lists at the present depth come before each row's end.
    std::vector<int64_t> ends(rows.length());
    std::iota(ends.begin(), ends.end(), 1);
    for (const int64_t size : row_shape) {
      std::vector<int64_t> starts = {0};
      const auto check = [&](int64_t list, int64_t length) {
        starts.push_back(starts.back() + length);
        if (length == size || size == 0) return absl::OkStatus();
        const int64_t row = first_row + (std::ranges::upper_bound(ends, list) - ends.begin());
        return Invalid(PlaceOf(column), ": row ", row, " has ", std::max<int64_t>(length, 0),
                       " values, but row 0 has ", size,
                       "; pad the rows to one length, or export the model with dynamic=[1]");
      };
      MUSTER_ASSIGN_OR_RETURN(items, Flatten(*items, check));
      for (int64_t& end : ends) end = starts[end];
    }
    first_row += rows.length();
    return visit(*items);
  });
}

absl::StatusOr<Array> ParquetReader::AsText(int column, const arrow::Array& rows) const {
  arrow::compute::ExecContext context(DecodingPool());
  const auto texts = arrow::compute::Cast(rows, arrow::large_utf8(),
                                          arrow::compute::CastOptions::Safe(), &context);
  MUSTER_RETURN_IF_ERROR(FromDecoder(PlaceOf(column), texts.status()));
  MUSTER_RETURN_IF_ERROR(At(PlaceOf(column), FromArrow((*texts)->ValidateFull())));
  return *texts;
}

}  // namespace muster
