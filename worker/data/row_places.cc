#include "worker/data/row_places.h"

#include <algorithm>
#include <iterator>

#include <absl/strings/str_cat.h>

#include "common/spec/field_checks.h"

namespace muster {

std::string LinePlace(std::string_view path, int64_t line) {
  return absl::StrCat(path, ": line ", line);
}

void RowPlaces::StartFile(const std::string& path) {
  files_.push_back({.path = path, .first_row = rows_});
}

void RowPlaces::AddLine(int64_t line) {
  std::vector<Run>& runs = files_.back().runs;
  const int64_t row = rows_++ - files_.back().first_row;
  if (!runs.empty() && line - runs.back().first_line == row - runs.back().first_row) return;
  runs.push_back({static_cast<int32_t>(row), static_cast<int32_t>(line)});
}

std::vector<int64_t> RowPlaces::RowsPerFile() const {
  std::vector<int64_t> counts(files_.size());
  for (size_t i = 0; i < files_.size(); ++i) {
    counts[i] = (i + 1 < files_.size() ? files_[i + 1].first_row : rows_) - files_[i].first_row;
  }
  return counts;
}

std::string RowPlaces::Of(int64_t row) const {
  const File& file = *std::prev(std::ranges::upper_bound(files_, row, {}, &File::first_row));
  row -= file.first_row;
  if (file.runs.empty()) return absl::StrCat(file.path, ": row ", row, " (from 0)");
  const Run& run = *std::prev(std::ranges::upper_bound(file.runs, row, {}, &Run::first_row));
  return LinePlace(file.path, run.first_line + row - run.first_row);
}

std::string RowPlaces::Of(int64_t row, std::string_view column) const {
  return absl::StrCat(Of(row), ", column ", Quoted(column));
}

}  // namespace muster
