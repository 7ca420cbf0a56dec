#include "worker/model/label_use.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <ATen/core/Reduction.h>
#include <ATen/ops/tensor.h>

#include "common/base/status.h"

namespace muster {
namespace {

// A mean over few labels shows more of each, and is quick.
constexpr int64_t kShortLength = 8;
// What the few roundings of a float32 mean can add up to, as a share of it.
constexpr double kRounding = 8.0 * std::numeric_limits<float>::epsilon();
// Each is one more try with other tokens and labels, in case an effect is too weak by chance.
constexpr int kTries = 3;

constexpr size_t kMaxCandidates = 6;

double NumberAt(const Trial::Outputs& outputs, size_t index) {
  if (!outputs.ok() || index >= outputs->size()) return std::numeric_limits<double>::quiet_NaN();
  return NumberIn((*outputs)[index]);
}

// Its own count leaves out what it ignores.
bool TakesMeanCrossEntropy(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.Find("ignore_index") != nullptr && node.Number("reduction") == at::Reduction::Mean;
  });
}

// Changes single tokens and labels of one row, to see from the loss how the model uses its labels.
class Experiment {
 public:
  Experiment(const Trial& trial, LabelTrial row, int attempt)
      : trial_(trial), row_(std::move(row)), words_(std::max<int64_t>(row_.vocabulary, 2)) {
    Shorten();
    for (int64_t place = 0; place < length(); ++place) {
      tokens()[place] = labels()[place] = ((place + 1) * (attempt + 1)) % words_;
    }
  }

  // Unset if the effects fit neither answer.
  absl::StatusOr<std::optional<bool>> Shifts() {
    const int64_t label = length() / 2;
    const Change other_label = Next(row_.labels, label);
    std::vector<std::vector<Change>> runs = {{}, {other_label}};
    for (const int64_t token : {label - 1, label, std::min(label + 1, length() - 1)}) {
      runs.push_back({Next(row_.tokens, token)});
      runs.push_back({Next(row_.tokens, token), other_label});
    }
    runs.push_back({Next(row_.labels, 0)});
    MUSTER_ASSIGN_OR_RETURN(const std::vector<double> loss, Losses(runs));
    const double noise = kRounding * std::abs(loss[0]);
    const auto interaction = [&](size_t run) {
      return std::abs(loss[run + 1] - loss[run] - (loss[1] - loss[0]));
    };
    const double before = interaction(2);
    const double same = interaction(4);
    const bool looks_ahead = label + 1 < length() && interaction(6) > noise;
    const bool first_label_counts = loss.back() != loss[0];
    if (same > noise && !looks_ahead && (first_label_counts || 10 * same > before)) return false;
    if (before > 10 * noise && same <= noise) return true;
    // Rounding in bfloat16, or attention to later tokens, links all places.
    if (first_label_counts && same > noise) return false;
    if (!first_label_counts && before > std::max(noise, same)) return true;
    return std::nullopt;
  }

  // If the last label is ignored, the token that predicts it has no say in the loss. Of several
  // such values, one that the loss's count leaves out wins.
  absl::StatusOr<std::optional<int64_t>> IgnoredLabel(bool shifts, std::optional<int64_t> named) {
    const Change token = Next(row_.tokens, length() - (shifts ? 2 : 1));
    std::vector<int64_t> candidates = {named.value_or(kIgnoredLabel), -1, 0};
    for (const Node& node : trial_.graph().nodes) {
      const auto value = node.Number(node.op == "ne" ? "other" : "ignore_index");
      if (value && std::ranges::count(candidates, *value) == 0 &&
          candidates.size() < kMaxCandidates) {
        candidates.push_back(static_cast<int64_t>(*value));
      }
    }
    // Either could be the label that is ignored.
    for (int64_t& label : labels()) {
      while (std::ranges::count(candidates, label) > 0 && label + 1 < words_) ++label;
    }
    std::vector<std::vector<Change>> runs = {{}, {token}};
    for (const int64_t candidate : candidates) {
      runs.push_back({{row_.labels, length() - 1, candidate}});
      runs.push_back({{row_.labels, length() - 1, candidate}, token});
    }
    std::vector<double> counts;
    MUSTER_ASSIGN_OR_RETURN(const std::vector<double> loss, Losses(runs, &counts));
    std::optional<int64_t> ignored;
    for (size_t index = 0; index < candidates.size(); ++index) {
      const size_t run = (2 * index) + 2;
      const bool has_no_say =
          std::abs(loss[run + 1] - loss[run]) < std::abs(loss[1] - loss[0]) / 1000;
      if (!has_no_say && candidates[index] != named) continue;
      if (counts[run] < counts[0]) return candidates[index];
      ignored = ignored.value_or(candidates[index]);
    }
    return ignored;
  }

 private:
  struct Change {
    size_t input;
    int64_t place;
    int64_t value;
  };

  std::vector<int64_t>& tokens() { return row_.inputs[row_.tokens]; }
  std::vector<int64_t>& labels() { return row_.inputs[row_.labels]; }
  int64_t length() const { return std::ssize(row_.inputs.front()); }

  void Shorten() {
    const Graph& graph = trial_.graph();
    const auto allows = [&](const Graph::Input& input) {
      return graph.values[input.value].shape.at(1).least <= kShortLength;
    };
    const std::vector<std::vector<int64_t>> shapes(graph.inputs.size(), {2, kShortLength});
    if (length() > kShortLength && std::ranges::all_of(graph.inputs, allows) &&
        graph.CheckShapes(shapes).ok()) {
      for (std::vector<int64_t>& input : row_.inputs) input.resize(kShortLength);
    }
  }

  Change Next(size_t input, int64_t place) const {
    return {input, place, (row_.inputs[input][place] + 1) % words_};
  }

  // NaN for a run that fails, except for the first, which has no unusual value.
  absl::StatusOr<std::vector<double>> Losses(std::span<const std::vector<Change>> runs,
                                             std::vector<double>* counts = nullptr) const {
    std::vector<Trial::Inputs> inputs;
    for (const std::vector<Change>& changes : runs) {
      std::vector<std::vector<int64_t>> changed = row_.inputs;
      for (const Change& change : changes) changed[change.input][change.place] = change.value;
      Trial::Inputs& run = inputs.emplace_back();
      for (const std::vector<int64_t>& row : changed) run.push_back(at::tensor(row).unsqueeze(0));
    }
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Trial::Outputs> results, trial_.Run(inputs));
    MUSTER_RETURN_IF_ERROR(results.front().status());
    std::vector<double> losses;
    losses.reserve(results.size());
    for (const Trial::Outputs& outputs : results) {
      losses.push_back(NumberAt(outputs, 0));
      if (counts != nullptr) counts->push_back(NumberAt(outputs, 1));
    }
    return losses;
  }

  const Trial& trial_;
  LabelTrial row_;
  int64_t words_;
};

}  // namespace

absl::StatusOr<LabelUse> FindLabelUse(const Trial& trial, const InputNeed& labels, LabelTrial row) {
  if (labels.classes != 0) row.vocabulary = std::min(row.vocabulary, labels.classes);
  for (int attempt = 0; attempt < kTries; ++attempt) {
    Experiment experiment(trial, row, attempt);
    MUSTER_ASSIGN_OR_RETURN(const std::optional<bool> shifts, experiment.Shifts());
    if (!shifts) continue;
    LabelUse use{.shifts = *shifts, .ignored = labels.ignore_index};
    if (use.ignored && TakesMeanCrossEntropy(trial.graph())) return use;
    MUSTER_ASSIGN_OR_RETURN(use.ignored, experiment.IgnoredLabel(*shifts, labels.ignore_index));
    return use;
  }
  return Invalid(
      "it cannot be told whether the model shifts ", labels.name,
      ", since its loss compares a label neither with the prediction from the token in "
      "the same place nor with that from the token before; save a tensor for each input");
}

}  // namespace muster
