#include "worker/data/order/by_length.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace muster {
namespace {

// In a row of this length, attention costs about as much as the rest of a transformer.
constexpr int64_t kAttentionLength = 8192;

struct SizedRow {
  int64_t length;
  int64_t row;
};

// Each share's rows, the longest first.
using Assignment = std::vector<std::vector<SizedRow>>;

int64_t CostOf(int64_t length) { return length + (length * length / kAttentionLength); }

// Gives each row to the share with the least work so far, which balances best.
Assignment Deal(std::span<const SizedRow> sorted, int shares) {
  using Load = std::pair<int64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int share = 0; share < shares; ++share) loads.emplace(0, share);
  Assignment assignment(shares);
  for (const SizedRow& row : sorted) {
    const auto [load, share] = loads.top();
    loads.pop();
    loads.emplace(load + CostOf(row.length), share);
    assignment[share].push_back(row);
  }
  return assignment;
}

// Gives each share a run of similar lengths, which pads least.
Assignment SplitIntoRuns(std::span<const SizedRow> sorted, int shares) {
  int64_t total = 0;
  for (const SizedRow& row : sorted) total += CostOf(row.length);
  Assignment assignment(shares);
  for (int64_t before = 0; const SizedRow& row : sorted) {
    const int64_t cost = CostOf(row.length);
    assignment[(2 * before + cost) * shares / (2 * total)].push_back(row);
    before += cost;
  }
  return assignment;
}

// A pass ends when its padding would cost more than another pass.
std::vector<Range> CutByLength(const LengthRule& rule, std::span<const SizedRow> rows) {
  std::vector<Range> passes;
  int64_t tokens = 0;
  int64_t padding = 0;
  for (int64_t place = 0; place < std::ssize(rows); ++place) {
    const int64_t length = rows[place].length;
    if (!passes.empty()) {
      tokens += length;
      padding += rule.end_to_end ? 0 : rows[passes.back().begin].length - length;
      if (passes.back().size() < rule.most_rows && padding <= rule.pass_cost &&
          tokens + padding <= rule.most_tokens) {
        ++passes.back().end;
        continue;
      }
    }
    passes.push_back({place, place + 1});
    tokens = length;
    padding = 0;
  }
  return passes;
}

int64_t CostOfSlowest(const LengthRule& rule, const Assignment& assignment) {
  int64_t most = 0;
  for (const std::vector<SizedRow>& rows : assignment) {
    int64_t cost = 0;
    for (const Range pass : CutByLength(rule, rows)) {
      cost += rule.pass_cost;
      for (int64_t place = pass.begin; place < pass.end; ++place) {
        cost += CostOf(rows[rule.end_to_end ? place : pass.begin].length);
      }
    }
    most = std::max(most, cost);
  }
  return most;
}

}  // namespace

std::vector<std::vector<Range>> ArrangeByLength(const LengthRule& rule, std::span<int64_t> rows,
                                                absl::FunctionRef<int64_t(int64_t)> length_of,
                                                int shares) {
  std::vector<SizedRow> sorted;
  sorted.reserve(rows.size());
  for (const int64_t row : rows) sorted.push_back({length_of(row), row});
  std::ranges::stable_sort(sorted, std::greater(), &SizedRow::length);
  Assignment best = Deal(sorted, shares);
  if (Assignment runs = SplitIntoRuns(sorted, shares);
      CostOfSlowest(rule, runs) < CostOfSlowest(rule, best)) {
    best = std::move(runs);
  }

  std::vector<std::vector<Range>> passes;
  for (int64_t next = 0; const std::vector<SizedRow>& own : best) {
    for (Range& pass : passes.emplace_back(CutByLength(rule, own))) {
      pass = {next + pass.begin, next + pass.end};
    }
    for (const SizedRow& row : own) rows[next++] = row.row;
  }
  return passes;
}

}  // namespace muster
