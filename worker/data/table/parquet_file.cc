#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include <absl/strings/match.h>
#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/compute/cast.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/utf8.h>
#include <nlohmann/json.hpp>

#include "common/storage/arrow_status.h"
#include "worker/data/parquet_reader.h"
#include "worker/data/table/cell.h"
#include "worker/data/table/number_reader.h"
#include "worker/data/table/table_file.h"

namespace muster {
namespace {

using Builders = std::span<ColumnBuilder* const>;

// Whether the type's values, written out, can be read like the cells of a CSV file.
bool HoldsText(arrow::Type::type type) {
  return arrow::is_base_binary_like(type) || arrow::is_binary_view_like(type) ||
         type == arrow::Type::DICTIONARY || type == arrow::Type::NA;
}

// The values go to each of `columns` in turn.
absl::Status AddNumbers(const arrow::Array& chunk, Builders columns, const std::string& place) {
  // Unsafe, so that integers past 2^53 are rounded as they are in a CSV file.
  MUSTER_ASSIGN_OR_RETURN(
      const auto cast,
      At(place, FromArrow(arrow::compute::Cast(chunk, arrow::float64(),
                                               arrow::compute::CastOptions::Unsafe()))));
  const auto& values = static_cast<const arrow::DoubleArray&>(*cast);
  for (int64_t i = 0; i < values.length(); ++i) {
    ColumnBuilder* column = columns[columns.size() == 1 ? 0 : i % columns.size()];
    if (column == nullptr) continue;
    if (values.IsNull(i)) {
      column->AddBlank();
    } else {
      MUSTER_RETURN_IF_ERROR(column->AddNumber(values.Value(i)));
    }
  }
  return absl::OkStatus();
}

std::set<std::string, std::less<>> PandasIndex(const arrow::Schema& schema) {
  if (schema.metadata() == nullptr) return {};
  const auto frame = nlohmann::json::parse(schema.metadata()->Get("pandas").ValueOr(""), nullptr,
                                           /*allow_exceptions=*/false);
  std::set<std::string, std::less<>> names;
  if (!frame.contains("index_columns")) return names;
  for (const auto& column : frame["index_columns"]) {
    if (column.is_string()) names.insert(column.get<std::string>());
  }
  return names;
}

// One of the file's columns. A list is `width` of the table's.
struct Source {
  std::vector<int64_t> row_shape;
  int64_t width = 1;
};

// Reads the rows of one Parquet file into a table's columns.
class ParquetFile final : public TableFile {
 public:
  ParquetFile(ParquetReader reader, std::vector<Source> sources, ColumnNames names,
              std::string_view decimal)
      : reader_(std::move(reader)),
        sources_(std::move(sources)),
        names_(std::move(names)),
        index_(PandasIndex(reader_.schema())),
        numbers_(decimal, /*expect_point=*/true) {}

  const ColumnNames& names() const override { return names_; }
  bool IsIndex(std::string_view name) const override { return index_.contains(name); }
  absl::StatusOr<int64_t> CountRows(int64_t /*most*/) const override { return reader_.rows(); }

  absl::Status ReadRows(const TableSink& sink) override {
    if (reader_.rows() == 0) return absl::OkStatus();
    sink.places->AddRows(reader_.rows());
    Builders rest = sink.columns;
    for (int index = 0; index < std::ssize(sources_); ++index) {
      const Builders columns = rest.first(sources_[index].width);
      rest = rest.subspan(columns.size());
      if (std::ranges::count(columns, nullptr) == std::ssize(columns)) continue;
      MUSTER_RETURN_IF_ERROR(ReadColumn(index, columns));
    }
    return numbers_.Finish(*sink.places);
  }

 private:
  absl::Status ReadColumn(int index, Builders columns) {
    const std::string place = reader_.PlaceOf(index);
    const arrow::DataType& type = *reader_.schema().field(index)->type();
    const bool wants_text = std::ranges::any_of(columns, [](const ColumnBuilder* column) {
      return column != nullptr && column->type() == CellType::kText;
    });
    const std::vector<int64_t>& row_shape = sources_[index].row_shape;
    if (!wants_text && (HoldsNumbers(type) || !row_shape.empty())) {
      return reader_.ScanValues(index, row_shape, [&](const arrow::Array& values) {
        return AddNumbers(values, columns, place);
      });
    }
    if (arrow::is_nested(type.id()) || !(wants_text || HoldsText(type.id()))) {
      return Invalid(place, ": has the type ", type.ToString(),
                     "; convert it to numbers or text, or list it in data.exclude");
    }
    return reader_.Scan(index, [&](const arrow::Array& rows) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const auto cast, reader_.AsText(index, rows));
      const auto& texts = static_cast<const arrow::LargeStringArray&>(*cast);
      for (int64_t i = 0; i < texts.length(); ++i) {
        MUSTER_RETURN_IF_ERROR(
            columns.front()->AddCell(texts.IsNull(i) ? "" : TrimCell(texts.GetView(i)), numbers_));
      }
      return absl::OkStatus();
    });
  }

  ParquetReader reader_;
  std::vector<Source> sources_;
  ColumnNames names_;
  std::set<std::string, std::less<>> index_;
  // For numbers that are stored as text.
  NumberReader numbers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableFile>> OpenParquetFile(const std::string& path,
                                                           const v1::Data& data) {
  MUSTER_ASSIGN_OR_RETURN(ParquetReader reader, ParquetReader::Open(path));
  arrow::util::InitializeUTF8();
  std::vector<Source> sources(reader.schema().num_fields());
  std::vector<std::string> names;
  for (int index = 0; index < std::ssize(sources); ++index) {
    const std::string& stored = reader.schema().field(index)->name();
    if (!arrow::util::ValidateUTF8(stored)) {
      return Invalid(path, ": the name of column ", index + 1, " is not UTF-8; rename it");
    }
    std::string name(TrimCell(stored));
    if (name.empty()) name = absl::StrCat("Unnamed: ", index);
    const auto is_it = [&](const std::string& other) {
      return absl::EqualsIgnoreCase(TrimCell(other), name);
    };
    Source& source = sources[index];
    // A list that cannot be a table's columns stays one, which is an error if it is wanted.
    if (!is_it(data.label()) && std::ranges::none_of(data.exclude(), is_it)) {
      source.row_shape = reader.RowShape(index).value_or(std::vector<int64_t>());
    }
    const double width =
        std::accumulate(source.row_shape.begin(), source.row_shape.end(), 1.0, std::multiplies<>());
    if (source.row_shape.empty() || width + static_cast<double>(names.size()) > kMaxColumns) {
      source = {};
      names.push_back(name);
      continue;
    }
    source.width = static_cast<int64_t>(width);
    for (int64_t i = 0; i < source.width; ++i) names.push_back(absl::StrCat(name, "[", i, "]"));
  }
  MUSTER_ASSIGN_OR_RETURN(ColumnNames checked, ColumnNames::Make(path, std::move(names)));
  return std::make_unique<ParquetFile>(std::move(reader), std::move(sources), std::move(checked),
                                       data.csv().decimal());
}

}  // namespace muster
