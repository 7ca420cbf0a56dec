#include "worker/data/table/totals_row.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"

namespace muster {
namespace {

constexpr auto kCaptions = std::to_array<std::string_view>(
    {"total", "totals", "grand total", "subtotal", "sum", "average", "mean", "summe", "gesamt",
     "gesamtergebnis", "totaal", "totale", "somme", "suma"});

// With fewer rows or columns, sums turn up by chance.
constexpr int64_t kMinRowsSummed = 5;
constexpr int kMinColumnsSummed = 2;
// Leaves room for a sum that was rounded for display.
constexpr double kSumTolerance = 1e-5;

bool EndsInSum(const ChunkedVector<double>& numbers, int64_t first_row, int64_t last_row) {
  double sum = 0;
  int64_t terms = 0;
  for (int64_t row = first_row; row < last_row; ++row) {
    const double number = numbers[row];
    if (std::isnan(number) || number == 0) continue;
    sum += number;
    ++terms;
  }
  return terms >= kMinRowsSummed &&
         std::abs(numbers[last_row] - sum) < kSumTolerance * std::abs(sum);
}

bool EndsInSums(const Table& table, int64_t first_row, int64_t rows) {
  int filled = 0;
  int sums = 0;
  for (const Column& column : table.columns) {
    if (column.is_text()) continue;
    const double last = column.numbers[first_row + rows - 1];
    if (std::isnan(last) || last == 0) continue;
    ++filled;
    if (EndsInSum(column.numbers, first_row, first_row + rows - 1)) ++sums;
  }
  return sums >= kMinColumnsSummed && 2 * sums > filled;
}

}  // namespace

std::string_view TotalsCaption(std::span<const std::string_view> cells) {
  const auto first = std::ranges::find_if_not(cells, &std::string_view::empty);
  if (first == cells.end()) return {};
  const std::string_view word = absl::StripSuffix(*first, ":");
  const auto fits = [&](std::string_view caption) { return absl::EqualsIgnoreCase(word, caption); };
  return std::ranges::any_of(kCaptions, fits) ? *first : std::string_view();
}

absl::Status CheckNoRowOfSums(const Table& table) {
  int64_t first_row = 0;
  for (const int64_t rows : table.places.RowsPerFile()) {
    if (rows > 0 && EndsInSums(table, first_row, rows)) {
      return Invalid(table.places.Of(first_row + rows - 1),
                     ": holds the totals of the rows above it; delete this row");
    }
    first_row += rows;
  }
  return absl::OkStatus();
}

}  // namespace muster
