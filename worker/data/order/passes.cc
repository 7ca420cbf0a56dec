#include "worker/data/order/passes.h"

#include <algorithm>

namespace muster {
namespace {

std::vector<Range> Cut(const PassRule& rule, Range rows) {
  std::vector<Range> passes;
  for (int64_t begin = rows.begin; begin < rows.end; begin = passes.back().end) {
    const int64_t end = begin + rule.most;
    passes.push_back({begin, rows.end - end < rule.least ? rows.end : end});
  }
  return passes;
}

}  // namespace

std::vector<Range> PassesOf(const PassRule& rule, int64_t rows, int rank, int devices) {
  if (rule.fixed) {
    const std::vector<Range> all = Cut(rule, {0, rows});
    const Range own = Share(std::ssize(all), rank, devices);
    return {all.begin() + own.begin, all.begin() + own.end};
  }
  const int64_t busy = std::clamp<int64_t>(rows / rule.least, 1, devices);
  return rank < busy ? Cut(rule, Share(rows, rank, busy)) : std::vector<Range>();
}

std::vector<Pass> PassesOfShares(const PassRule& rule, int64_t rows, int rank, int devices,
                                 int virtual_devices) {
  std::vector<Pass> passes;
  const Range own = Share(virtual_devices, rank, devices);
  for (auto index = static_cast<int>(own.begin); index < own.end; ++index) {
    const std::vector<Range> ranges = PassesOf(rule, rows, index, virtual_devices);
    for (const Range range : ranges)
      passes.push_back({range, {ranges.front().begin, ranges.back().end}});
  }
  return passes;
}

}  // namespace muster
