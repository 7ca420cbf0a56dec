#include "worker/model/auc.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/status.h"

namespace muster {
namespace {

// Calls `visit` with the class and the score of each label that is, or is not, positive.
template <typename Visit>
void VisitScores(std::span<const at::Tensor> scores, std::span<const at::Tensor> positive,
                 bool wanted, const Visit& visit) {
  for (size_t pass = 0; pass < scores.size(); ++pass) {
    const auto* score = scores[pass].const_data_ptr<float>();
    const auto* is_positive = positive[pass].const_data_ptr<bool>();
    const int64_t classes = scores[pass].size(1);
    for (int64_t at = 0; at < scores[pass].numel(); ++at) {
      if (is_positive[at] == wanted) visit(at % classes, score[at]);
    }
  }
}

}  // namespace

void RankedScores::Add(const at::Tensor& scores, const at::Tensor& positive) {
  // The next pass reuses the outputs' memory.
  scores_.push_back(scores.cpu().clone(at::MemoryFormat::Contiguous));
  positive_.push_back(positive.cpu().contiguous());
}

void RankedScores::Merge(const RankedScores& other) {
  scores_.insert(scores_.end(), other.scores_.begin(), other.scores_.end());
  positive_.insert(positive_.end(), other.positive_.begin(), other.positive_.end());
}

absl::StatusOr<std::vector<double>> RankedScores::GatherPositives(const Scorers& scorers) const {
  std::vector<std::pair<double, double>> own;
  VisitScores(scores_, positive_, true, [&](int64_t column, float score) {
    own.emplace_back(column, std::isnan(score) ? 0 : score);
  });
  // The order of a site's rows is nobody else's business.
  std::ranges::sort(own);
  std::vector<double> counts(scorers.size);
  counts[scorers.rank] = static_cast<double>(own.size());
  MUSTER_RETURN_IF_ERROR(scorers.sum(counts));

  std::vector<double> all(2 * static_cast<size_t>(std::reduce(counts.begin(), counts.end())));
  auto next = 2 * static_cast<size_t>(std::reduce(counts.begin(), counts.begin() + scorers.rank));
  for (const auto& [column, score] : own) {
    all[next++] = column;
    all[next++] = score;
  }
  if (!all.empty()) MUSTER_RETURN_IF_ERROR(scorers.sum(all));
  return all;
}

absl::StatusOr<std::optional<double>> RankedScores::Auc(int64_t classes,
                                                        const Scorers& scorers) const {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<double> pairs, GatherPositives(scorers));
  std::vector<std::vector<float>> positives(classes);
  for (size_t at = 0; at < pairs.size(); at += 2) {
    if (!(pairs[at] >= 0 && pairs[at] < static_cast<double>(classes)) ||
        std::isnan(pairs[at + 1])) {
      return absl::AbortedError("a peer's scores are torn");
    }
    positives[static_cast<size_t>(pairs[at])].push_back(static_cast<float>(pairs[at + 1]));
  }
  for (std::vector<float>& scores : positives) std::ranges::sort(scores);

  // For each class, its negatives and the pairs in which the positive wins. Then the NaNs.
  std::vector<double> totals((2 * classes) + 1);
  VisitScores(scores_, positive_, false, [&](int64_t column, float score) {
    const auto ties = std::ranges::equal_range(positives[column], score);
    totals[2 * column] += 1;
    totals[(2 * column) + 1] += static_cast<double>(positives[column].end() - ties.end()) +
                                (static_cast<double>(ties.size()) / 2);
  });
  for (const at::Tensor& scores : scores_) totals.back() += scores.isnan().sum().item<double>();
  MUSTER_RETURN_IF_ERROR(scorers.sum(totals));

  double areas = 0;
  int defined = 0;
  for (int64_t column = 0; column < classes; ++column) {
    const double all_pairs = totals[2 * column] * static_cast<double>(positives[column].size());
    if (all_pairs == 0) continue;
    areas += totals[(2 * column) + 1] / all_pairs;
    ++defined;
  }
  return defined == 0 || totals.back() > 0 ? std::nullopt : std::optional(areas / defined);
}

}  // namespace muster
