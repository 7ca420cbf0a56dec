#include "worker/data/hold_out.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/random.h"
#include "common/status.h"

namespace muster {

absl::StatusOr<RowSplit> HoldOut(const v1::JobSpec& spec, int64_t rows) {
  RowSplit split{.train = AllRows(rows)};
  if (!spec.data().has_validation_fraction()) return split;
  const double fraction = spec.data().validation_fraction();
  const int64_t count = std::llround(fraction * static_cast<double>(rows));
  if (count < 1 || count >= rows) {
    return Invalid("data.validation_fraction: ", fraction, " of ", rows, " rows leaves none for ",
                   count < 1 ? "validation; raise" : "training; lower", " it, or remove it");
  }
  Random(RandomUse::kHoldOut, {spec.seed()}).Shuffle(split.train);
  split.held_out.assign(split.train.end() - count, split.train.end());
  split.train.resize(rows - count);
  std::ranges::sort(split.train);
  std::ranges::sort(split.held_out);
  return split;
}

std::vector<int64_t> AllRows(int64_t rows) {
  std::vector<int64_t> numbers(rows);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace muster
