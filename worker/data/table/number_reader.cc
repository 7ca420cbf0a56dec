#include "worker/data/table/number_reader.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/match.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/table/cell.h"

namespace muster {
namespace {

constexpr const char* kAmbiguousNumber =
    " may have a decimal mark or a thousands separator; set data.csv.decimal to the file's decimal "
    "mark, \".\" or \",\"";

}  // namespace

void NumberReader::Evidence::Note(std::string_view new_cell, int64_t new_row, Column& new_column,
                                  char mark) {
  if (has_fraction && certain_in.contains(&new_column)) return;
  const bool shows_mark = !IsAmbiguousNumber(new_cell);
  if (shows_mark) {
    certain_in.insert(&new_column);
    has_fraction = has_fraction || absl::StrContains(new_cell, mark);
  }
  if (certain) return;
  certain = shows_mark;
  if (!certain) {
    const auto [entry, is_new] = index_in_doubtful.try_emplace(&new_column, doubtful.size());
    if (is_new) doubtful.emplace_back(&new_column, new_column.numbers.store());
    doubtful[entry->second].second.Append(new_row);
  }
  if (found() && !certain) return;
  cell = new_cell;
  column = new_column.name;
  row = new_row;
}

// In these two, a row is negative if the store has failed, which the table's reader reports.
void NumberReader::Evidence::TakeForThousands() const {
  for (const auto& [holder, rows] : doubtful) {
    for (int64_t index = 0; index < rows.size() && rows[index] >= 0; ++index) {
      holder->numbers.Set(rows[index], std::round(holder->numbers[rows[index]] * 1000));
    }
  }
}

bool NumberReader::Evidence::FitsBetterAsThousands() const {
  return std::ranges::all_of(doubtful, [](const auto& cells) {
    const Column& holder = *cells.first;
    const auto fits_as_it_is = [&](int64_t at) {
      return at < 0 ||
             std::abs(holder.trained_mean) <= std::sqrt(1000.0) * std::abs(holder.numbers[at]);
    };
    return cells.second.FindIf(fits_as_it_is) == cells.second.size();
  });
}

std::optional<double> NumberReader::Read(std::string_view cell, int64_t row, Column& column) {
  if (!decimal_.empty()) return ParseGroupedNumber(cell, decimal_.front());
  if (const auto value = ParseNumber(cell, '.')) {
    const bool is_settled = expect_point_ && point_.has_fraction;
    if (!is_settled && absl::StrContains(cell, '.')) point_.Note(cell, row, column, '.');
    return value;
  }
  if (!absl::StrContains(cell, ',')) {
    if (!absl::StrContains(cell, '.')) return ParseGroupedNumber(cell, '.');
  } else if (const auto value = ParseNumber(cell, ',')) {
    comma_.Note(cell, row, column, ',');
    return value;
  }
  // With two marks, at most one reading is a number.
  for (const auto& [mark, evidence] : {std::pair{'.', &point_}, {',', &comma_}}) {
    const auto value = ParseGroupedNumber(cell, mark);
    if (!value) continue;
    evidence->Note(cell, row, column, mark);
    return value;
  }
  return std::nullopt;
}

absl::Status NumberReader::Finish(const RowPlaces& places) const {
  if (point_.certain && comma_.certain) {
    return Invalid(places.Of(comma_.row, comma_.column), ": ", Quoted(comma_.cell),
                   " has a decimal comma, but ", Quoted(point_.cell), " (",
                   places.Of(point_.row, point_.column),
                   ") has a decimal point; use one mark throughout, or list a column of codes in "
                   "data.categorical");
  }
  // Where commas separate the cells, one stray "1,5" is likelier than points for thousands.
  if (point_.certain || (comma_.certain && !expect_point_)) {
    const Evidence& decimal = point_.certain ? point_ : comma_;
    const Evidence& thousands = point_.certain ? comma_ : point_;
    // Another column settles it only with a fraction, and with the mark that goes with the
    // delimiter.
    const bool settles_all = decimal.has_fraction && point_.certain == expect_point_;
    for (const auto& [holder, rows] : thousands.doubtful) {
      if (settles_all || decimal.certain_in.contains(holder)) continue;
      return Invalid(places.Of(std::max<int64_t>(rows[0], 0), holder->name), ": the cell",
                     kAmbiguousNumber);
    }
    thousands.TakeForThousands();
    return absl::OkStatus();
  }
  const Evidence* doubt = nullptr;
  if (comma_.found() && !comma_.certain) {
    doubt = &comma_;
  } else if (point_.found() && !point_.certain &&
             (comma_.found() || !expect_point_ || point_.FitsBetterAsThousands())) {
    doubt = &point_;
  }
  if (doubt == nullptr) return absl::OkStatus();
  return Invalid(places.Of(doubt->row, doubt->column), ": ", Quoted(doubt->cell), kAmbiguousNumber);
}

}  // namespace muster
