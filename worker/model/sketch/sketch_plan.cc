#include "worker/model/sketch/sketch_plan.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <c10/util/accumulate.h>

#include "common/base/random.h"

namespace muster {
namespace {

// Up to here, exact vectors cost little beside a step.
constexpr int64_t kLargestExactByDefault = 1024;
constexpr int64_t kDefaultSize = 256;
constexpr size_t kMaxNamesShown = 12;

// As near to a square as the matrix allows, which makes the two products cheapest.
SketchSlot SlotFor(int64_t height, int64_t width, int64_t size, Random random) {
  const auto side = static_cast<int64_t>(std::sqrt(static_cast<double>(size)));
  const int64_t left = std::min(height, width == 1 ? side : std::max(side, size / width));
  const int64_t right = std::min(width, size / left);
  return {.offset = static_cast<int64_t>(random.Below(size - left * right + 1)),
          .left = {height, left, random},
          .right = {width, right, random}};
}

std::string Summarize(const Graph& graph, const SketchPlan& plan, int64_t weights, bool exact) {
  // The largest first, or a transformer's norms would hide a layer.
  std::multimap<int64_t, std::string, std::greater<>> by_size;
  for (int index = 0; graph.IsTensor(index); ++index) {
    const GraphTensor& tensor = graph.tensors[index];
    if (tensor.role != TensorRole::kTrained || plan.slots.contains(index)) continue;
    by_size.emplace(c10::multiply_integers(tensor.shape), tensor.names.front());
  }
  std::vector<std::string> names;
  int64_t left_out = 0;
  for (const auto& [size, name] : by_size) {
    left_out += size;
    names.push_back(name);
  }
  std::string text = absl::StrCat("the ordering balances the gradients of ", weights, " weights ",
                                  exact ? "exactly" : absl::StrCat("in a sketch of ", plan.length));
  if (names.empty()) return text;
  const size_t shown = std::min(names.size(), kMaxNamesShown);
  return absl::StrCat(
      text, ", and leaves out the ", left_out, left_out == 1 ? " weight of " : " weights of ",
      absl::StrJoin(std::span(names).first(shown), ", "),
      shown < names.size() ? absl::StrCat(" and ", names.size() - shown, " more") : "");
}

}  // namespace

SketchPlan PlanSketch(const Graph& graph, std::optional<int64_t> size, uint64_t seed) {
  SketchPlan plan{.probes = FindProbes(graph)};
  for (const GradientProbe& probe : plan.probes | std::views::values) {
    for (const int tensor : {probe.weight, probe.bias}) {
      if (tensor != kNoValue) plan.slots.try_emplace(tensor);
    }
  }
  for (auto& [tensor, slot] : plan.slots) {
    const std::span<const int64_t> shape = graph.tensors[tensor].shape;
    slot = {plan.length, Projection(shape.front()),
            Projection(c10::multiply_integers(shape.begin() + 1, shape.end()))};
    plan.length += slot.size();
  }
  const int64_t weights = plan.length;
  const int64_t wanted = size.value_or(weights <= kLargestExactByDefault ? 0 : kDefaultSize);
  const bool exact = wanted == 0 || wanted >= weights;
  if (!exact) {
    plan.length = wanted;
    for (auto& [tensor, slot] : plan.slots) {
      slot = SlotFor(slot.left.from(), slot.right.from(), wanted,
                     Random(RandomUse::kSketch, {seed, static_cast<uint64_t>(tensor)}));
    }
  }
  plan.summary = Summarize(graph, plan, weights, exact);
  return plan;
}

}  // namespace muster
