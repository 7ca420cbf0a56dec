#include "worker/data/loader/hold_out.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "common/base/random.h"
#include "common/base/status.h"

namespace muster {

absl::StatusOr<RowSplit> HoldOut(const v1::JobSpec& spec, int64_t rows, bool in_strata) {
  if (!spec.data().has_validation_fraction()) return RowSplit{.train = RowList(rows)};
  const double fraction = spec.data().validation_fraction();
  int64_t count = std::llround(fraction * static_cast<double>(rows));
  if (spec.data().has_private_()) {
    count = std::min(count, rows - 1);
    if (count < 1) return RowSplit{.train = RowList(rows)};
  }
  if (count < 1 || count >= rows) {
    return Invalid("data.validation_fraction: ", fraction, " of ", rows, " rows leaves none for ",
                   count < 1 ? "validation; raise" : "training; lower", " it, or remove it");
  }
  Random random(RandomUse::kHoldOut, {spec.seed()});
  if (in_strata) {
    const Strata strata(rows, count, random);
    return RowSplit{.train = {strata, /*picked=*/false}, .held_out = {strata, /*picked=*/true}};
  }
  const auto numbers = std::make_shared<std::vector<int64_t>>(RowList(rows).ToVector());
  random.Shuffle(*numbers);
  // Puts both parts in order, in linear time.
  std::vector<bool> held_out(rows);
  for (const int64_t row : std::span(*numbers).last(count)) held_out[row] = true;
  auto next_train = numbers->begin();
  auto next_held_out = numbers->end() - count;
  for (int64_t row = 0; row < rows; ++row) *(held_out[row] ? next_held_out : next_train)++ = row;
  return RowSplit{.train = {numbers, 0, rows - count}, .held_out = {numbers, rows - count, count}};
}

}  // namespace muster
