#include "common/base/nearest.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>

namespace muster {
namespace {

// Longer words are compared by their start, which bounds the quadratic cost.
constexpr size_t kMaxCompared = 64;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : a) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j - 1]);
      const size_t best = std::min({costs[j] + 1, costs[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(costs[j], best);
    }
  }
  return costs.back();
}

}  // namespace

std::string Nearest(std::string_view word, std::span<const std::string> candidates) {
  if (candidates.empty()) return "";
  return *std::ranges::min_element(candidates, {}, [&](std::string_view candidate) {
    return EditDistance(word.substr(0, kMaxCompared), candidate.substr(0, kMaxCompared));
  });
}

}  // namespace muster
