#include "worker/data/number_reader.h"

#include <absl/strings/match.h>

#include "common/spec/field_checks.h"
#include "common/status.h"
#include "worker/data/cell.h"

namespace muster {

void NumberReader::Evidence::Note(std::string_view new_cell, int64_t new_row,
                                  std::string_view new_column) {
  certain = !IsAmbiguousNumber(new_cell);
  if (found() && !certain) return;
  cell = new_cell;
  column = new_column;
  row = new_row;
}

std::optional<double> NumberReader::Read(std::string_view cell, int64_t row,
                                         std::string_view column) {
  if (!decimal_.empty()) return ParseGroupedNumber(cell, decimal_.front());
  if (const auto value = ParseNumber(cell, '.')) {
    if (!point_.certain && absl::StrContains(cell, '.')) point_.Note(cell, row, column);
    return value;
  }
  if (!absl::StrContains(cell, ',')) return std::nullopt;
  const auto value = ParseNumber(cell, ',');
  if (value && !comma_.certain) comma_.Note(cell, row, column);
  return value;
}

absl::Status NumberReader::Check(const RowPlaces& places) const {
  if (point_.certain && comma_.certain) {
    return Invalid(places.Of(comma_.row, comma_.column), ": ", Quoted(comma_.cell),
                   " has a decimal comma, but ", Quoted(point_.cell), " (",
                   places.Of(point_.row, point_.column),
                   ") has a decimal point; use one mark throughout, or list a column of codes in "
                   "data.categorical");
  }
  const Evidence* doubt = nullptr;
  if (comma_.found() && !comma_.certain) {
    doubt = &comma_;
  } else if (point_.found() && !point_.certain && (comma_.found() || !expect_point_)) {
    doubt = &point_;
  }
  if (doubt == nullptr) return absl::OkStatus();
  return Invalid(places.Of(doubt->row, doubt->column), ": ", Quoted(doubt->cell),
                 " may have a decimal mark or a thousands separator; set data.csv.decimal to the "
                 "file's decimal mark, \".\" or \",\"");
}

}  // namespace muster
