#include "worker/ordering/passes.h"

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

}  // namespace muster
