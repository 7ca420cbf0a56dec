#include "worker/data/table/csv_layout.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"
#include "worker/data/row_places.h"
#include "worker/data/table/cell.h"
#include "worker/data/table/csv_records.h"

namespace muster {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
constexpr size_t kSampleRecords = 50;

struct Record {
  int64_t line = 0;
  std::vector<std::string> cells;

  int64_t Filled() const { return std::ssize(cells) - std::ranges::count(cells, ""); }
  int64_t Numbers() const { return std::ranges::count_if(cells, IsNumber); }
  // The index of the cell that holds `name`, or the number of cells.
  size_t Find(std::string_view name) const {
    const auto is_name = [&](const auto& cell) { return absl::EqualsIgnoreCase(cell, name); };
    return std::ranges::find_if(cells, is_name) - cells.begin();
  }
};

// The first records under one delimiter, up to an error that another delimiter may not meet.
struct Sample {
  char delimiter = ',';
  std::vector<Record> records;
  absl::Status error;
};

absl::StatusOr<Sample> ReadSample(const std::string& path, char delimiter, int64_t skip_lines) {
  MUSTER_ASSIGN_OR_RETURN(CsvRecords records, CsvRecords::Open(path, delimiter, skip_lines));
  Sample sample{.delimiter = delimiter};
  while (sample.records.size() < kSampleRecords) {
    const absl::StatusOr<bool> found = records.Next();
    sample.error = found.status();
    if (!found.value_or(false)) break;
    sample.records.push_back({records.line(), {records.cells().begin(), records.cells().end()}});
  }
  return sample;
}

// The delimiter that a first line such as "sep=;" declares to Excel, or none.
absl::StatusOr<std::string> DeclaredDelimiter(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(CsvRecords records, CsvRecords::Open(path, ',', 0));
  if (!records.Next().value_or(false) || records.line() != 1) return "";
  const std::string_view text = absl::StripPrefix(records.text(), "\"");
  constexpr std::string_view kKey = "sep=";
  if (!absl::StartsWithIgnoreCase(text, kKey)) return "";
  const std::string delimiter(text.substr(kKey.size(), 1));
  const std::string_view rest = text.substr(kKey.size() + 1);
  const bool is_alone = rest.find_first_not_of(delimiter + "\" \r\n") == std::string_view::npos;
  return is_alone && delimiter.find_first_of("\"\r\n") == std::string::npos ? delimiter : "";
}

struct Width {
  size_t cells = 0;
  int records = 0;
};

// The most common width above one cell; of equally common ones, the widest.
Width UsualWidth(std::span<const Record> records) {
  std::map<size_t, int> counts;
  for (const Record& record : records) ++counts[record.cells.size()];
  Width usual;
  for (const auto& [cells, count] : counts) {
    if (cells > 1 && count >= usual.records) usual = {.cells = cells, .records = count};
  }
  return usual;
}

// Greater for a likelier delimiter.
std::tuple<bool, int, double> Fit(const Sample& sample, std::string_view known_column) {
  bool shows_column = false;
  int64_t numbers = 0;
  int64_t filled = 1;
  for (const Record& record : sample.records) {
    if (record.cells.size() < 2) continue;
    shows_column |= !known_column.empty() && record.Find(known_column) < record.cells.size();
    numbers += record.Numbers();
    filled += record.Filled();
  }
  return {shows_column, UsualWidth(sample.records).records,
          static_cast<double>(numbers) / static_cast<double>(filled)};
}

absl::StatusOr<Sample> BestSample(const std::string& path, const v1::Csv& options,
                                  std::string_view known_column) {
  MUSTER_ASSIGN_OR_RETURN(const std::string declared, DeclaredDelimiter(path));
  const int64_t skip_lines = std::max(options.skip_rows(), declared.empty() ? 0 : 1);
  std::string_view candidates = options.delimiter().empty() ? declared : options.delimiter();
  if (candidates.empty()) candidates = kDelimiters;
  MUSTER_ASSIGN_OR_RETURN(Sample best, ReadSample(path, candidates.front(), skip_lines));
  for (const char delimiter : candidates.substr(1)) {
    MUSTER_ASSIGN_OR_RETURN(Sample other, ReadSample(path, delimiter, skip_lines));
    if (Fit(other, known_column) > Fit(best, known_column)) best = std::move(other);
  }
  MUSTER_RETURN_IF_ERROR(best.error);
  if (!best.records.empty()) return best;
  return Invalid(path, ": is empty", options.skip_rows() > 0 ? " after data.csv.skip_rows" : "",
                 "; give a file with a header and rows");
}

size_t HeaderIndex(std::span<const Record> records, std::string_view known_column) {
  const size_t width = UsualWidth(records).cells;
  const auto is_wide = [&](const Record& record) {
    return record.Filled() > 1 && 2 * record.Filled() > static_cast<int64_t>(width);
  };
  const auto is_named = [&](const Record& record) {
    return record.Filled() > 1 && record.Find(known_column) < record.cells.size();
  };
  auto found = std::ranges::find_if(records, [&](auto& r) { return is_named(r) && is_wide(r); });
  if (found == records.end()) found = std::ranges::find_if(records, is_named);
  if (found == records.end()) found = std::ranges::find_if(records, is_wide);
  return found == records.end() ? 0 : found - records.begin();
}

// Whether the numbers among the cells count up by one, as years and pandas' default names do.
bool NumbersCountUp(const Record& record) {
  std::vector<int64_t> numbers;
  for (const std::string& cell : record.cells) {
    if (IsNumber(cell) && !absl::SimpleAtoi(cell, &numbers.emplace_back())) return false;
  }
  const auto breaks = [](int64_t left, int64_t right) {
    return left >= right || left + 1 != right;
  };
  return numbers.size() > 1 && std::ranges::adjacent_find(numbers, breaks) == numbers.end();
}

// Whether the first of `records` seems to be a row like the rest.
bool LooksLikeData(std::span<const Record> records, std::string_view known_column) {
  const Record& first = records.front();
  if (first.Numbers() == first.Filled()) return true;
  if (2 * first.Numbers() >= first.Filled() && !NumbersCountUp(first)) return true;
  const size_t column = first.Find(known_column);
  if (column == first.cells.size()) return first.Numbers() > 0 && !NumbersCountUp(first);
  return first.Numbers() > 0 && std::ranges::any_of(records, [&](const Record& record) {
           return record.Find(known_column) == column && record.cells != first.cells;
         });
}

absl::Status CheckHeader(const std::string& path, std::span<const Record> records, size_t index,
                         const v1::Csv& options, std::string_view known_column) {
  const Record& header = records[index];
  if (!options.has_header() && LooksLikeData(records.subspan(index), known_column)) {
    return Invalid(
        LinePlace(path, header.line),
        ": looks like data, not column names; set data.csv.header to false if the file "
        "has no header (its columns are then \"0\", \"1\", ...), or to true if this is it");
  }
  for (const Record& above : records.first(index)) {
    const bool is_row = above.cells.size() == header.cells.size() && above.Numbers() > 0 &&
                        above.Filled() > 1 && above.Filled() + 1 >= header.Filled();
    if (!is_row) continue;
    return Invalid(LinePlace(path, above.line),
                   ": looks like data, but the header seems to be line ", header.line,
                   "; set data.csv.skip_rows to ", header.line - 1,
                   " to start there, or data.csv.header to false if there is none");
  }
  return absl::OkStatus();
}

bool HasContent(std::span<const Record> records, size_t column) {
  return std::ranges::any_of(records, [&](const Record& record) {
    return column < record.cells.size() && !record.cells[column].empty();
  });
}

std::vector<std::string> NumberedNames(std::span<const Record> records) {
  std::vector<std::string> names(records.front().cells.size());
  size_t width = names.size();
  while (!HasContent(records, width - 1)) --width;
  for (size_t i = 0; i < width; ++i) names[i] = absl::StrCat(i);
  return names;
}

}  // namespace

absl::StatusOr<CsvLayout> FindCsvLayout(const std::string& path, const v1::Csv& options,
                                        std::string_view known_column) {
  const bool has_header = !options.has_header() || options.header();
  known_column = has_header ? TrimCell(known_column) : "";
  MUSTER_ASSIGN_OR_RETURN(const Sample sample, BestSample(path, options, known_column));
  const std::vector<Record>& records = sample.records;
  CsvLayout layout{.delimiter = sample.delimiter, .first_line = records.front().line};
  if (!has_header) {
    layout.names = NumberedNames(records);
    return layout;
  }
  const size_t index = options.has_skip_rows() ? 0 : HeaderIndex(records, known_column);
  MUSTER_RETURN_IF_ERROR(CheckHeader(path, records, index, options, known_column));
  layout.first_line = records[index].line;
  layout.names = layout.header = records[index].cells;
  if (index > 0) layout.title = *std::ranges::max_element(records[0].cells, {}, &std::string::size);
  // The name under which pandas reads back its own index.
  if (layout.names[0].empty() && HasContent(std::span(records).subspan(index), 0)) {
    layout.names[0] = "Unnamed: 0";
  }
  return layout;
}

}  // namespace muster
