#include "worker/data/parquet_file.h"

#include <exception>
#include <utility>
#include <vector>

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/chunked_array.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/memory_pool.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>

#include "common/arrow_status.h"
#include "common/files.h"
#include "common/spec/field_checks.h"
#include "common/status.h"
#include "worker/data/cell.h"
#include "worker/data/data_limits.h"
#include "worker/data/number_reader.h"

namespace muster {
namespace {

constexpr int64_t kBatchRows = 4096;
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

bool HoldsNumbers(arrow::Type::type type) {
  return arrow::is_numeric(type) || arrow::is_decimal(type) || type == arrow::Type::BOOL;
}

// Whether the type's values, written out, can be read like the cells of a CSV file.
bool HoldsText(arrow::Type::type type) {
  return arrow::is_base_binary_like(type) || arrow::is_binary_view_like(type) ||
         type == arrow::Type::DICTIONARY || type == arrow::Type::NA;
}

absl::Status AddNumbers(const arrow::Array& chunk, ColumnBuilder& column,
                        const std::string& place) {
  // Unsafe, so that integers past 2^53 are rounded as they are in a CSV file.
  MUSTER_ASSIGN_OR_RETURN(
      const auto cast,
      At(place, FromArrow(arrow::compute::Cast(chunk, arrow::float64(),
                                               arrow::compute::CastOptions::Unsafe()))));
  const auto& values = static_cast<const arrow::DoubleArray&>(*cast);
  for (int64_t i = 0; i < values.length(); ++i) {
    if (values.IsNull(i)) {
      column.AddBlank();
    } else {
      MUSTER_RETURN_IF_ERROR(column.AddNumber(values.Value(i)));
    }
  }
  return absl::OkStatus();
}

absl::Status AddTexts(const arrow::Array& chunk, ColumnBuilder& column, const std::string& place,
                      NumberReader& numbers) {
  arrow::compute::ExecContext context(DecodingPool());
  const auto result = arrow::compute::Cast(chunk, arrow::large_utf8(),
                                           arrow::compute::CastOptions::Safe(), &context);
  MUSTER_RETURN_IF_ERROR(FromDecoder(place, result.status()));
  const std::shared_ptr<arrow::Array>& cast = *result;
  MUSTER_RETURN_IF_ERROR(At(place, FromArrow(cast->ValidateFull())));
  const auto& texts = static_cast<const arrow::LargeStringArray&>(*cast);
  for (int64_t i = 0; i < texts.length(); ++i) {
    MUSTER_RETURN_IF_ERROR(
        column.AddCell(texts.IsNull(i) ? "" : TrimCell(texts.GetView(i)), numbers));
  }
  return absl::OkStatus();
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

class ParquetFile final : public TableFile {
 public:
  ParquetFile(std::unique_ptr<parquet::arrow::FileReader> reader,
              std::shared_ptr<arrow::Schema> schema, ColumnNames names, std::string_view decimal)
      : reader_(std::move(reader)),
        schema_(std::move(schema)),
        names_(std::move(names)),
        numbers_(decimal, /*expect_point=*/true) {}

  const ColumnNames& names() const override { return names_; }

  absl::StatusOr<int64_t> CountRows(int64_t /*most*/) const override {
    return reader_->parquet_reader()->metadata()->num_rows();
  }

  absl::Status ReadRows(const TableSink& sink) override {
    const int64_t rows = reader_->parquet_reader()->metadata()->num_rows();
    if (rows <= 0) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(sink.CheckRoomFor(rows, path()));
    sink.places->AddRows(rows);
    for (int i = 0; i < schema_->num_fields(); ++i) {
      if (sink.columns[i] == nullptr) continue;
      MUSTER_RETURN_IF_ERROR(
          Guarded(path(), [&] { return ReadColumn(i, rows, *sink.columns[i]); }));
    }
    return numbers_.Check(*sink.places);
  }

 private:
  const std::string& path() const { return names_.place(); }

  absl::Status ReadColumn(int index, int64_t rows, ColumnBuilder& column) {
    const std::string place = absl::StrCat(path(), ": column ", Quoted(names_.all()[index]));
    const arrow::DataType& type = *schema_->field(index)->type();
    const bool wants_text = column.type() == CellType::kText;
    if (arrow::is_nested(type.id()) ||
        !(wants_text || HoldsNumbers(type.id()) || HoldsText(type.id()))) {
      return Invalid(place, ": has the type ", type.ToString(),
                     "; convert it to numbers or text, or list it in data.exclude");
    }
    std::unique_ptr<parquet::arrow::ColumnReader> batches;
    MUSTER_RETURN_IF_ERROR(FromDecoder(place, reader_->GetColumn(index, &batches)));
    while (rows > 0) {
      std::shared_ptr<arrow::ChunkedArray> batch;
      MUSTER_RETURN_IF_ERROR(FromDecoder(place, batches->NextBatch(kBatchRows, &batch)));
      if (batch == nullptr || batch->length() == 0 || batch->length() > rows) {
        return Invalid(place, ": has another number of rows than the file states; write it again");
      }
      rows -= batch->length();
      for (const auto& chunk : batch->chunks()) {
        MUSTER_RETURN_IF_ERROR(HoldsNumbers(type.id()) && !wants_text
                                   ? AddNumbers(*chunk, column, place)
                                   : AddTexts(*chunk, column, place, numbers_));
      }
    }
    return absl::OkStatus();
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<arrow::Schema> schema_;
  ColumnNames names_;
  // For numbers that are stored as text.
  NumberReader numbers_;
};

absl::StatusOr<std::unique_ptr<TableFile>> Open(const std::string& path, std::string_view decimal) {
  MUSTER_ASSIGN_OR_RETURN(auto file, OpenFile(path));
  parquet::ReaderProperties properties(DecodingPool());
  properties.set_page_checksum_verification(true);
  // Otherwise a column of a row group is read whole.
  properties.enable_buffered_stream();
  properties.set_buffer_size(kReadBytes);
  const std::string place = path + ": cannot be read as Parquet";
  parquet::arrow::FileReaderBuilder builder;
  MUSTER_RETURN_IF_ERROR(At(place, FromArrow(builder.Open(std::move(file), properties))));
  MUSTER_ASSIGN_OR_RETURN(auto reader,
                          At(place, FromArrow(builder.memory_pool(DecodingPool())->Build())));
  std::shared_ptr<arrow::Schema> schema;
  MUSTER_RETURN_IF_ERROR(At(path, FromArrow(reader->GetSchema(&schema))));
  arrow::util::InitializeUTF8();
  std::vector<std::string> names;
  for (const auto& field : schema->fields()) {
    if (!arrow::util::ValidateUTF8(field->name())) {
      return Invalid(path, ": the name of column ", names.size() + 1, " is not UTF-8; rename it");
    }
    const std::string_view name = TrimCell(field->name());
    names.push_back(name.empty() ? absl::StrCat("Unnamed: ", names.size()) : std::string(name));
  }
  MUSTER_ASSIGN_OR_RETURN(ColumnNames checked, ColumnNames::Make(path, std::move(names)));
  return std::make_unique<ParquetFile>(std::move(reader), std::move(schema), std::move(checked),
                                       decimal);
}

}  // namespace

absl::StatusOr<std::unique_ptr<TableFile>> OpenParquetFile(const std::string& path,
                                                           std::string_view decimal) {
  return Guarded(path, [&] { return Open(path, decimal); });
}

}  // namespace muster
