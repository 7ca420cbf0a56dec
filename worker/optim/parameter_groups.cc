#include "worker/optim/parameter_groups.h"

#include <fnmatch.h>

#include <algorithm>

#include <absl/strings/str_join.h>

#include "common/base/status.h"

namespace muster {
namespace {

GroupRange StartGroup(const v1::Optimizer& optimizer, int index, Range range) {
  if (index == optimizer.groups_size()) return {range};
  const v1::ParameterGroup& group = optimizer.groups(index);
  return {range, group.learning_rate_factor(),
          group.has_weight_decay() ? std::optional(group.weight_decay()) : std::nullopt};
}

}  // namespace

bool Matches(const std::string& pattern, const GraphTensor& tensor) {
  return std::ranges::any_of(tensor.names, [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

bool MatchesAny(const google::protobuf::RepeatedPtrField<std::string>& patterns,
                const GraphTensor& tensor) {
  return std::ranges::any_of(patterns, [&](const std::string& it) { return Matches(it, tensor); });
}

absl::StatusOr<std::vector<GroupRange>> ResolveGroups(const v1::Optimizer& optimizer,
                                                      const FlatLayout& layout,
                                                      std::span<const Matrix> matrices,
                                                      std::vector<std::string>& notices) {
  const auto& groups = optimizer.groups();
  std::vector<GroupRange> ranges;
  std::vector<int> members(groups.size() + 1);
  int previous = -1;
  for (const FlatLayout::Entry& entry : layout.entries()) {
    const auto found = std::ranges::find_if(groups, [&](const v1::ParameterGroup& group) {
      return MatchesAny(group.match(), layout.graph().tensors[entry.tensor]);
    });
    const auto index = static_cast<int>(found - groups.begin());
    ++members[index];
    const bool is_matrix = !matrices.empty() && matrices.front().tensor == entry.tensor;
    if (is_matrix) matrices = matrices.subspan(1);
    if (std::exchange(previous, index) != index || ranges.back().orthogonalized != is_matrix) {
      ranges.push_back(StartGroup(optimizer, index, entry.range));
      ranges.back().orthogonalized = is_matrix;
    }
    ranges.back().range.end = entry.range.end;
  }

  for (int index = 0; index < groups.size(); ++index) {
    const std::string patterns = absl::StrJoin(groups[index].match(), ", ");
    if (members[index] == 0) {
      return Invalid("optimizer.groups: no trained parameter is left that matches ", patterns,
                     "; patterns match whole names, such as ",
                     layout.graph().tensors[layout.entries().back().tensor].names.front());
    }
    notices.push_back(absl::StrCat("the group ", patterns, " has ", members[index], " of the ",
                                   layout.entries().size(), " trained tensors"));
  }
  return ranges;
}

}  // namespace muster
