#include "worker/data/order/apportion.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace muster {
namespace {

// Whole numbers make the counts the same on every machine. This is what the largest weight becomes.
constexpr double kLargestUnits = 0x1p48;

// Divides `draws` between the two halves of `units`, and so on within each half. A half's part
// rounds down after `phase` / `phases` has been added, and so rises by 0 or 1 with each draw.
void Halve(int64_t draws, std::span<const int64_t> units, int phase, int phases,
           std::span<int64_t> counts) {
  if (draws == 0) return;
  if (units.size() == 1) {
    counts[0] = draws;
    return;
  }
  const size_t half = units.size() / 2;
  const __int128_t first = std::reduce(units.begin(), units.begin() + std::ssize(units) / 2);
  const __int128_t all = std::reduce(units.begin(), units.end());
  const auto to_first = static_cast<int64_t>((draws * first + all * phase / phases) / all);
  Halve(to_first, units.first(half), phase, phases, counts.first(half));
  Halve(draws - to_first, units.subspan(half), phase, phases, counts.subspan(half));
}

}  // namespace

std::vector<int64_t> Apportion(int64_t draws, std::span<const double> weights, int partition,
                               int partitions) {
  const double largest = std::ranges::max(weights);
  std::vector<int64_t> units(weights.size());
  std::ranges::transform(weights, units.begin(), [&](double weight) {
    return std::llround(weight / largest * kLargestUnits);
  });
  std::vector<int64_t> counts(weights.size());
  Halve(draws, units, 2 * partition + 1, 2 * partitions, counts);
  return counts;
}

}  // namespace muster
