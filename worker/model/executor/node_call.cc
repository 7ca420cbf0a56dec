#include "worker/model/executor/node_call.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <ATen/ScalarOps.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "worker/model/executor/keyed_random.h"
#include "worker/model/executor/number_operators.h"

namespace muster {
namespace {

using c10::IValue;
using c10::TypeKind;

const c10::Type& WithoutOptional(const c10::Type& type) {
  return type.kind() == TypeKind::OptionalType ? *type.containedType(0) : type;
}

// Python takes a number for a tensor, and an int for a float or a list. The dispatcher does not.
IValue Convert(IValue given, const c10::Type& declared, int list_size = 1) {
  const c10::Type& type = WithoutOptional(declared);
  if (!given.isScalar()) return given;
  switch (type.kind()) {
    case TypeKind::TensorType:
      return at::native::wrapped_scalar_tensor(given.toScalar());
    case TypeKind::FloatType:
      return given.toScalar().toDouble();
    case TypeKind::ListType:
      return std::vector<int64_t>(list_size, given.toInt());
    default:
      return given;
  }
}

// A mask's `finfo(dtype).min` was exported as that of float32, which bfloat16 cannot hold.
void FitBfloat16(IValue& constant) {
  if (!constant.isDouble() || !std::isfinite(constant.toDouble())) return;
  const double most = std::numeric_limits<at::BFloat16>::max();
  constant = std::clamp(constant.toDouble(), -most, most);
}

}  // namespace

NodeCall::NodeCall(const Graph& graph, const Node* node, const RunOptions& options)
    : node_(node),
      device_(options.device),
      autocast_(node->region.autocast.value_or(options.bfloat16 ? at::kBFloat16 : at::kFloat)),
      random_(node->DrawsRandomNumbers()) {
  if (node->schema != nullptr) {
    const auto& name = node->schema->operator_name();
    call_ = [op = c10::Dispatcher::singleton().findSchemaOrThrow(
                 name.name.c_str(), name.overload_name.c_str())](auto& stack) {
      op.callBoxed(stack);
    };
    call_ = device_.is_cpu() ? WithCpuShortcut(graph, *node, std::move(call_))
                             : WithGpuWorkarounds(*node, std::move(call_));
    if (device_.is_cpu()) call_ = WithChannelsLast(graph, *node, std::move(call_));
    if (options.bfloat16) call_ = WithMatchingTypes(*node, std::move(call_));
    if (device_.is_cpu() && autocast_ == at::kFloat) {
      call_ = WithFloat32Products(*node, std::move(call_));
    }
    if (options.joined_lengths != nullptr && CanAttendByRow(*node)) {
      call_ = WithAttentionByRow(options.joined_lengths, std::move(call_));
    }
  } else {
    call_ = [op = FindNumberOperator(node->op)](auto& stack) { stack = {op(stack)}; };
  }
  for (size_t index = 0; index < node->arguments.size(); ++index) {
    const bool constant = node->arguments[index].Values().empty();
    constants_.push_back(constant ? Evaluate(index, {}) : IValue());
    if (!constant) variables_.push_back(index);
    if (autocast_ == at::kBFloat16) FitBfloat16(constants_.back());
  }
}

IValue NodeCall::Evaluate(size_t index, std::span<const IValue> frame) const {
  const auto scalar = [&](const Argument& argument) -> IValue {
    if (argument.kind == Argument::Kind::kDevice) return device_;
    return argument.kind == Argument::Kind::kValue ? frame[argument.value] : argument.constant;
  };
  const Argument& argument = node_->arguments[index];
  if (node_->schema == nullptr) return scalar(argument);
  const c10::Argument& declared = node_->schema->arguments()[index];
  if (argument.kind != Argument::Kind::kList) {
    return Convert(scalar(argument), *declared.type(), declared.N().value_or(1));
  }
  const c10::Type& type = WithoutOptional(*declared.type());
  TORCH_CHECK(type.kind() == TypeKind::ListType, declared.name(), " cannot be a list");
  c10::impl::GenericList list(type.containedType(0));
  list.reserve(argument.items.size());
  for (const Argument& item : argument.items) {
    list.push_back(Convert(scalar(item), *type.containedType(0)));
  }
  return list;
}

void NodeCall::Run(std::span<IValue> frame, bool with_gradient, const RandomKey& random_key) {
  if (const int condition = node_->region.condition; condition != kNoValue) {
    if (frame[condition].isNone() || !frame[condition].toBool()) return;
  }
  c10::GradMode::set_enabled(with_gradient && !node_->region.no_grad);
  at::autocast::set_autocast_enabled(device_.type(), autocast_ != at::kFloat);
  if (autocast_ != at::kFloat) {
    at::autocast::set_autocast_dtype(device_.type(), autocast_);
    // The cache would keep copies of weights that are about to change.
    at::autocast::set_autocast_cache_enabled(false);
  }
  if (random_) SeedThread(device_, random_key);

  stack_ = constants_;
  for (const size_t index : variables_) stack_[index] = Evaluate(index, frame);
  call_(stack_);
  StoreResults(frame);
  stack_.clear();
}

void NodeCall::StoreResults(std::span<IValue> frame) {
  for (size_t index = 0; index < node_->results.size(); ++index) {
    const std::vector<int>& values = node_->results[index];
    if (values.empty()) continue;
    IValue& result = stack_.at(index);
    if (!result.isList()) {
      frame[values.front()] = std::move(result);
      continue;
    }
    const c10::ArrayRef<IValue> items = result.toListRef();
    TORCH_CHECK(items.size() == values.size(), "gave ", items.size(), " tensors, but gave ",
                values.size(), " when it was exported");
    for (size_t item = 0; item < items.size(); ++item) frame[values[item]] = items[item];
  }
}

}  // namespace muster
