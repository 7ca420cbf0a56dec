#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "common/spec/field_checks.h"
#include "worker/data/table/csv_layout.h"
#include "worker/data/table/csv_records.h"
#include "worker/data/table/number_reader.h"
#include "worker/data/table/table_file.h"
#include "worker/data/table/totals_row.h"

namespace muster {
namespace {

using Cells = std::span<const std::string_view>;

struct CaptionedRow {
  int64_t line = 0;
  std::string caption;
  std::vector<std::string> cells;
};

// Reads the rows of one CSV file into a table's columns.
class CsvFile final : public TableFile {
 public:
  CsvFile(std::string path, CsvLayout layout, ColumnNames names, std::string_view decimal)
      : path_(std::move(path)),
        layout_(std::move(layout)),
        names_(std::move(names)),
        numbers_(decimal, /*expect_point=*/layout_.delimiter == ','),
        named_width_(layout_.names.size()) {
    while (layout_.names[named_width_ - 1].empty()) --named_width_;
  }

  const ColumnNames& names() const override { return names_; }

  absl::StatusOr<int64_t> CountRows(int64_t most) const override {
    // For the header and for totals, which are records but no rows.
    constexpr int64_t kOthers = 16;
    MUSTER_ASSIGN_OR_RETURN(CsvRecords records,
                            CsvRecords::Open(path_, layout_.delimiter, layout_.first_line - 1));
    MUSTER_ASSIGN_OR_RETURN(const int64_t count, records.CountRest(most + kOthers));
    return count - kOthers;
  }

  absl::Status ReadRows(const TableSink& sink) override {
    MUSTER_ASSIGN_OR_RETURN(CsvRecords records,
                            CsvRecords::Open(path_, layout_.delimiter, layout_.first_line - 1));
    for (int64_t next_line = layout_.first_line;; next_line = records.last_line() + 1) {
      MUSTER_ASSIGN_OR_RETURN(const bool found, records.Next(sink.keeps_all_rows));
      if (!found) break;
      // In a file of one column, an empty line is a blank cell.
      for (; sink.keeps_all_rows && layout_.names.size() == 1 && next_line < records.line();
           ++next_line) {
        MUSTER_RETURN_IF_ERROR(AddBlankRow(next_line, sink));
      }
      MUSTER_RETURN_IF_ERROR(TakeRecord(records.cells(), records.line(), sink));
    }
    AddNotices(*sink.notices);
    return numbers_.Finish(*sink.places);
  }

 private:
  absl::Status TakeRecord(Cells cells, int64_t line, const TableSink& sink) {
    // In a file of one column, a record may well spell the column's name.
    const bool is_record = sink.keeps_all_rows && cells.size() == 1 && line != layout_.first_line;
    if (!is_record && std::ranges::equal(cells, layout_.header)) {
      if (line != layout_.first_line && repeated_header_line_ == 0) repeated_header_line_ = line;
      return absl::OkStatus();
    }
    if (std::ranges::all_of(cells, &std::string_view::empty)) return AddBlankRow(line, sink);
    const std::string_view caption = sink.keeps_all_rows ? "" : TotalsCaption(cells);
    if (!caption.empty() && !IsCategory(caption, cells, sink) &&
        captions_.emplace(caption).second) {
      held_.push_back({line, std::string(caption), {cells.begin(), cells.end()}});
      return absl::OkStatus();
    }
    for (const CaptionedRow& row : held_) {
      sink.notices->push_back(Notice(row, "is read as data; delete it if it is a row of totals"));
      MUSTER_RETURN_IF_ERROR(AddRow(
          std::vector<std::string_view>(row.cells.begin(), row.cells.end()), row.line, sink));
    }
    held_.clear();
    return AddRow(cells, line, sink);
  }

  bool IsCategory(std::string_view caption, Cells cells, const TableSink& sink) const {
    const size_t column = std::ranges::find(cells, caption) - cells.begin();
    return column < named_width_ && sink.columns[column] != nullptr &&
           sink.columns[column]->Knows(caption);
  }

  absl::Status AddBlankRow(int64_t line, const TableSink& sink) {
    if (++rows_ > sink.max_csv_rows) return TooManyCsvCells(path_);
    sink.places->AddLine(line);
    for (ColumnBuilder* column : sink.columns) {
      if (column != nullptr) column->AddBlank();
    }
    return absl::OkStatus();
  }

  absl::Status AddRow(Cells cells, int64_t line, const TableSink& sink) {
    MUSTER_RETURN_IF_ERROR(CheckWidth(cells, line));
    if (++rows_ > sink.max_csv_rows) return TooManyCsvCells(path_);
    sink.places->AddLine(line);
    for (size_t i = 0; i < cells.size(); ++i) {
      if (i < named_width_ && sink.columns[i] != nullptr) {
        MUSTER_RETURN_IF_ERROR(sink.columns[i]->AddCell(cells[i], numbers_));
      } else if (!cells[i].empty() && layout_.names[i].empty()) {
        return Invalid(LinePlace(path_, line), ": cell ", i + 1, " holds ", Quoted(cells[i]),
                       ", but its column has no name; name the column in a header, or delete it");
      }
    }
    return absl::OkStatus();
  }

  // Blank cells past the header's are allowed only if every row has them. In one row alone they
  // may come from a delimiter within a value, which has shifted the rest.
  absl::Status CheckWidth(Cells cells, int64_t line) {
    const size_t header_width = layout_.names.size();
    const size_t width = std::max(cells.size(), header_width);
    if (first_row_line_ == 0) {
      first_row_line_ = line;
      row_width_ = width;
    }
    if (cells.size() < named_width_ ||
        !std::ranges::all_of(cells.last(width - header_width), &std::string_view::empty)) {
      return Ragged(line, cells.size(), layout_.first_line, header_width);
    }
    if (width == row_width_) return absl::OkStatus();
    return Ragged(line, cells.size(), first_row_line_, row_width_);
  }

  absl::Status Ragged(int64_t line, size_t cells, int64_t other_line, size_t other_cells) const {
    const std::string start =
        absl::StrCat(LinePlace(path_, line), ": has ", cells, cells == 1 ? " cell" : " cells",
                     ", but line ", other_line, " has ", other_cells);
    const std::string_view options =
        ", or set data.csv.delimiter or data.csv.skip_rows if the file is misread";
    if (cells < named_width_) {
      return Invalid(start, ", so it ends before column ", Quoted(layout_.names[cells]),
                     "; complete or delete the row", options);
    }
    return Invalid(start, "; put quotes around values that hold ",
                   Quoted(std::string_view(&layout_.delimiter, 1)), options);
  }

  void AddNotices(std::vector<std::string>& notices) const {
    if (!layout_.title.empty()) {
      notices.push_back(absl::StrCat(LinePlace(path_, layout_.first_line),
                                     ": taken as the header, passing over ",
                                     Quoted(layout_.title)));
    }
    if (repeated_header_line_ != 0) {
      notices.push_back(LinePlace(path_, repeated_header_line_) +
                        ": repeats the header; such lines are left out");
    }
    for (const CaptionedRow& row : held_) {
      notices.push_back(Notice(row, "is left out as a row of totals"));
    }
  }

  std::string Notice(const CaptionedRow& row, std::string_view fate) const {
    return absl::StrCat(LinePlace(path_, row.line), ": starts with ", Quoted(row.caption), " and ",
                        fate);
  }

  std::string path_;
  CsvLayout layout_;
  ColumnNames names_;
  NumberReader numbers_;
  // Without the unnamed columns at the end.
  size_t named_width_;

  int64_t rows_ = 0;
  int64_t first_row_line_ = 0;
  size_t row_width_ = 0;
  int64_t repeated_header_line_ = 0;
  // A row with a new caption such as "Total" is held back, and dropped if no plain row follows.
  std::vector<CaptionedRow> held_;
  std::set<std::string> captions_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableFile>> OpenCsvFile(const std::string& path,
                                                       const v1::Csv& options,
                                                       std::string_view known_column) {
  MUSTER_ASSIGN_OR_RETURN(CsvLayout layout, FindCsvLayout(path, options, known_column));
  MUSTER_ASSIGN_OR_RETURN(ColumnNames names,
                          ColumnNames::Make(LinePlace(path, layout.first_line), layout.names));
  return std::make_unique<CsvFile>(path, std::move(layout), std::move(names), options.decimal());
}

}  // namespace muster
