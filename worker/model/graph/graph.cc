#include "worker/model/graph/graph.h"

#include <algorithm>
#include <array>
#include <utility>

#include <ATen/core/function_schema.h>
#include <absl/strings/strip.h>

namespace muster {

std::vector<int> Argument::Values() const {
  std::vector<int> all;
  if (kind == Kind::kValue) all.push_back(value);
  for (const Argument& item : items) {
    if (item.kind == Kind::kValue) all.push_back(item.value);
  }
  return all;
}

const Argument* Node::Find(std::string_view name) const {
  const std::optional<int> index =
      schema == nullptr ? std::nullopt : schema->argumentIndexWithName(name);
  return index ? &arguments[*index] : nullptr;
}

Argument* Node::Find(std::string_view name) {
  return const_cast<Argument*>(std::as_const(*this).Find(name));
}

std::optional<double> Node::Number(std::string_view name) const {
  const Argument* argument = Find(name);
  if (argument == nullptr || !argument->constant.isScalar()) return std::nullopt;
  return argument->constant.toScalar().toDouble();
}

std::vector<int> Node::Reads() const {
  std::vector<int> all;
  if (region.condition != kNoValue) all.push_back(region.condition);
  for (const Argument& argument : arguments) {
    std::ranges::copy(argument.Values(), std::back_inserter(all));
  }
  return all;
}

std::vector<int> Node::Results() const {
  std::vector<int> all;
  for (const std::vector<int>& result : results)
    all.insert(all.end(), result.begin(), result.end());
  return all;
}

bool Node::IsOneOf(std::initializer_list<std::string_view> ops) const {
  return std::ranges::count(ops, absl::StripSuffix(op, "_")) > 0;
}

bool Node::DrawsRandomNumbers() const {
  constexpr std::array kSwitches = {"train", "training", "p", "dropout", "dropout_p"};
  return seeded && std::ranges::none_of(kSwitches, [&](auto name) { return Number(name) == 0; });
}

absl::Status Graph::CheckShapes(ShapeGuard::Shapes shapes) const {
  absl::Status status;
  for (const ShapeGuard& guard : guards) status.Update(guard.Check(shapes));
  return status;
}

}  // namespace muster
