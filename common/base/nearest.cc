#include "common/base/nearest.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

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

bool IsClose(std::string_view word, std::string_view name) {
  const auto shortens = [](std::string_view part, std::string_view whole) {
    return !part.empty() && (absl::StartsWithIgnoreCase(whole, absl::StrCat(part, "_")) ||
                             absl::EndsWithIgnoreCase(whole, absl::StrCat("_", part)));
  };
  if (shortens(word, name) || shortens(name, word)) return true;
  // Two letters that have changed places take two edits.
  const bool shuffled = std::ranges::is_permutation(word, name);
  const size_t allowed = std::max<size_t>(std::max(word.size(), name.size()) / 3, shuffled ? 2 : 1);
  return word.size() <= kMaxCompared && EditDistance(word, name) <= allowed;
}

}  // namespace muster
