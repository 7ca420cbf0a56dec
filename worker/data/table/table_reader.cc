#include "worker/data/table/table_reader.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/data_limits.h"
#include "worker/data/file_format.h"
#include "worker/data/table/cell.h"
#include "worker/data/table/column_builder.h"
#include "worker/data/table/declared_categories.h"
#include "worker/data/table/table_file.h"
#include "worker/data/table/totals_row.h"

namespace muster {
namespace {

absl::StatusOr<std::unique_ptr<TableFile>> OpenTableFile(const std::string& path,
                                                         const v1::Data& data,
                                                         std::string_view known_column) {
  if (FormatOf(path) == FileFormat::kParquet) return OpenParquetFile(path, data);
  return OpenCsvFile(path, data.csv(), known_column);
}

// Such a part of a data set need not have the columns or the types of the others.
bool IsEmptyPart(const std::string& path, const TableFile& file) {
  return FormatOf(path) == FileFormat::kParquet && file.CountRows(1).value_or(1) == 0;
}

// The names that pandas gives to its row index.
bool IsRowIndex(std::string_view name) {
  return name == "Unnamed: 0" || name.starts_with("Unnamed: 0.") ||
         name.starts_with("__index_level_");
}

absl::StatusOr<std::vector<ColumnBuilder*>> MatchColumns(const ColumnNames& names,
                                                         std::span<const ColumnRequest> columns,
                                                         std::span<ColumnBuilder> builders) {
  std::vector<ColumnBuilder*> matches(names.all().size());
  for (size_t i = 0; i < columns.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(const size_t index,
                            names.Find(columns[i].name, "in the first training file"));
    if (std::exchange(matches[index], &builders[i]) != nullptr) {
      return Invalid(names.place(), ": column ", Quoted(names.all()[index]),
                     " fits two columns of the first training file; name them as that file does");
    }
  }
  return matches;
}

absl::Status NoteUnusedColumns(const TableFile& file, const v1::Data& data, const TableSink& sink) {
  const ColumnNames& names = file.names();
  std::vector<std::string_view> unused(names.all().begin(), names.all().end());
  for (const std::string& name : data.exclude()) {
    if (const auto index = names.Find(name, "data.exclude"); index.ok()) unused[*index] = {};
  }
  for (size_t i = 0; i < unused.size(); ++i) {
    if (sink.columns[i] != nullptr || IsRowIndex(unused[i]) || file.IsIndex(unused[i]))
      unused[i] = {};
  }
  std::erase(unused, "");
  if (unused.empty()) return absl::OkStatus();
  for (const std::string_view name : unused) {
    const std::string_view list = name.substr(0, name.rfind('['));
    const auto first = names.Find(absl::StrCat(list, "[0]"), "");
    if (list == name || !first.ok() || sink.columns[*first] == nullptr) continue;
    return Invalid(names.place(), ": has ", Quoted(name),
                   ", so its lists are longer than those of the first training file");
  }
  sink.notices->push_back(
      absl::StrCat(names.place(), ": left out ", Quoted(unused.front()),
                   unused.size() > 1 ? absl::StrCat(" and ", unused.size() - 1, " more") : "",
                   ", which the first training file lacks"));
  return absl::OkStatus();
}

// A request for each of `names`, as data.categorical and data.categories would have it.
absl::StatusOr<std::vector<ColumnRequest>> TypeColumns(const ColumnNames& names,
                                                       const v1::Data& data,
                                                       std::optional<size_t> label) {
  const CellType type = data.has_private_() ? CellType::kUndeclared : CellType::kInferred;
  std::vector<ColumnRequest> columns;
  for (const std::string& name : names.all()) columns.push_back({.name = name, .type = type});
  for (const std::string& name : data.categorical()) {
    MUSTER_ASSIGN_OR_RETURN(const size_t index, names.Find(name, "data.categorical"));
    columns[index].type = CellType::kText;
  }
  for (const v1::Data::Categories& declared : data.categories()) {
    MUSTER_ASSIGN_OR_RETURN(const size_t index, names.Find(declared.column(), "data.categories"));
    ColumnRequest& column = columns[index];
    if (!column.declared.empty()) {
      return Invalid("data.categories: column ", Quoted(column.name),
                     " is listed twice; remove one");
    }
    column.type = CellType::kText;
    MUSTER_ASSIGN_OR_RETURN(column.declared, DeclaredValues(declared, index == label));
  }
  return columns;
}

// A site's own rows must not decide the model's widths.
absl::Status CheckAllDeclared(std::span<const ColumnRequest> columns) {
  for (const ColumnRequest& column : columns) {
    if (column.type != CellType::kText || !column.declared.empty()) continue;
    return Invalid("data.categorical: holds ", Quoted(column.name),
                   ", but private data must declare its categories; list the column and all its "
                   "values in data.categories");
  }
  return absl::OkStatus();
}

absl::Status FillTable(std::span<const std::string> paths, std::span<const ColumnRequest> columns,
                       const v1::Data& data, bool keeps_all_rows, std::vector<std::string>& notices,
                       Table& table) {
  std::vector<ColumnBuilder> builders;
  builders.reserve(columns.size());
  for (const ColumnRequest& column : columns) {
    builders.emplace_back(column, &table.places, table.store.get());
  }
  TableSink sink{.places = &table.places,
                 .max_csv_rows = kMaxCsvCells / std::ssize(columns),
                 .notices = &notices,
                 .keeps_all_rows = keeps_all_rows};
  for (const std::string& path : paths) {
    MUSTER_ASSIGN_OR_RETURN(const auto file, OpenTableFile(path, data, columns.back().name));
    table.places.StartFile(path);
    if (IsEmptyPart(path, *file)) continue;
    MUSTER_ASSIGN_OR_RETURN(sink.columns, MatchColumns(file->names(), columns, builders));
    MUSTER_RETURN_IF_ERROR(NoteUnusedColumns(*file, data, sink));
    MUSTER_RETURN_IF_ERROR(file->ReadRows(sink));
  }
  for (ColumnBuilder& builder : builders) {
    MUSTER_ASSIGN_OR_RETURN(Column column, std::move(builder).Finish());
    table.columns.push_back(std::move(column));
  }
  return keeps_all_rows ? absl::OkStatus() : CheckNoRowOfSums(table);
}

}  // namespace

absl::StatusOr<std::vector<ColumnRequest>> SelectColumns(std::span<const std::string> paths,
                                                         const v1::JobSpec& spec, bool with_label,
                                                         std::vector<std::string>& notices) {
  const v1::Data& data = spec.data();
  if (with_label && TrimCell(data.label()).empty()) {
    return Invalid("data.label: is missing; name the column of ", paths[0], " to predict");
  }
  std::unique_ptr<TableFile> file;
  for (const std::string& path : paths) {
    MUSTER_ASSIGN_OR_RETURN(file, OpenTableFile(path, data, data.label()));
    if (!IsEmptyPart(path, *file)) break;
  }
  const ColumnNames& names = file->names();
  std::optional<size_t> label;
  if (with_label) {
    MUSTER_ASSIGN_OR_RETURN(label, names.Find(data.label(), "data.label"));
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<ColumnRequest> columns, TypeColumns(names, data, label));
  ColumnRequest label_column = label ? std::exchange(columns[*label], {}) : ColumnRequest();
  for (const std::string& name : data.exclude()) {
    MUSTER_ASSIGN_OR_RETURN(const size_t index, names.Find(name, "data.exclude"));
    if (index == label) return Invalid("data.exclude: ", Quoted(name), " is the label; remove it");
    columns[index] = {};
  }
  for (ColumnRequest& column : columns) {
    const bool is_unnamed = IsRowIndex(column.name);
    if (!(is_unnamed || file->IsIndex(column.name)) || column.type == CellType::kText) continue;
    notices.push_back(
        absl::StrCat(names.place(), ": left out ", Quoted(column.name), " as a row index; ",
                     is_unnamed ? "give the column a name" : "call reset_index()", " to use it"));
    column = {};
  }
  std::erase_if(columns, [](const ColumnRequest& column) { return column.name.empty(); });
  if (columns.empty()) {
    return Invalid(names.place(), ": has no column besides the label and data.exclude; ",
                   "the model needs at least one feature");
  }
  if (with_label && spec.loss() == v1::MSE) {
    if (label_column.type == CellType::kText) {
      return Invalid(label_column.declared.empty() ? "data.categorical" : "data.categories",
                     ": holds the label, but mse needs numbers; remove it, ",
                     "or use the loss cross_entropy");
    }
    label_column.type = CellType::kNumber;
  }
  if (with_label) columns.push_back(std::move(label_column));
  if (data.has_private_()) MUSTER_RETURN_IF_ERROR(CheckAllDeclared(columns));
  return columns;
}

absl::StatusOr<int64_t> CountTableRows(std::span<const std::string> paths,
                                       std::span<const ColumnRequest> columns,
                                       const v1::Data& data) {
  const int64_t max_csv_rows = kMaxCsvCells / std::ssize(columns);
  int64_t rows = 0;
  for (const std::string& path : paths) {
    MUSTER_ASSIGN_OR_RETURN(const auto file, OpenTableFile(path, data, columns.back().name));
    MUSTER_ASSIGN_OR_RETURN(const int64_t more, file->CountRows(max_csv_rows));
    if (FormatOf(path) == FileFormat::kCsv && more > max_csv_rows) return TooManyCsvCells(path);
    if (more > kMaxTableRows - rows) {
      return Invalid(path, ": takes the table past the limit of ", kMaxTableRows,
                     " rows; train on a part of it");
    }
    rows += std::max<int64_t>(more, 0);
  }
  return rows;
}

absl::StatusOr<Table> ReadTable(std::span<const std::string> paths,
                                std::span<const ColumnRequest> columns, const v1::Data& data,
                                bool keeps_all_rows, int64_t memory_bytes,
                                std::vector<std::string>& notices) {
  Table table{.store = std::make_unique<ChunkStore>(memory_bytes, std::ssize(columns))};
  const absl::Status status = FillTable(paths, columns, data, keeps_all_rows, notices, table);
  // A failure of the disk explains any other error.
  MUSTER_RETURN_IF_ERROR(table.store->status());
  MUSTER_RETURN_IF_ERROR(status);
  return table;
}

}  // namespace muster
