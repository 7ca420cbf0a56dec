#include "server/http/stragglers.h"

#include <algorithm>

namespace muster {
namespace {

constexpr double kLeastSeconds = 1;
constexpr double kLeastRatio = 1.5;
constexpr double kLeastShareOfStep = 0.1;

bool IsJudged(const TimeSplit::Span& span) {
  return span.steps > 0 && span.Seconds() >= kLeastSeconds;
}

}  // namespace

std::vector<bool> FindStragglers(std::span<const TimeSplit::Span> recent) {
  std::vector<double> work;
  for (const TimeSplit::Span& span : recent) {
    if (IsJudged(span)) work.push_back(span.WorkSeconds() / static_cast<double>(span.steps));
  }
  std::vector<bool> stragglers(recent.size());
  if (work.size() < 2) return stragglers;
  std::ranges::sort(work);
  // For a worker in the slower half, this is the lower median of the others.
  const double median = work[work.size() / 2 - 1];
  for (size_t index = 0; index < recent.size(); ++index) {
    const TimeSplit::Span& span = recent[index];
    const double usual = median * static_cast<double>(span.steps);
    stragglers[index] = IsJudged(span) && span.WorkSeconds() >= kLeastRatio * usual &&
                        span.WorkSeconds() - usual >= kLeastShareOfStep * span.Seconds();
  }
  return stragglers;
}

}  // namespace muster
