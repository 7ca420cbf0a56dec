#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/ivalue.h>

#include "worker/base/range.h"
#include "worker/data/model_needs.h"
#include "worker/model/graph/shape_guard.h"
#include "worker/model/graph/tensor_role.h"

namespace muster {

inline constexpr int kNoValue = -1;

using TensorsByName = std::map<std::string, at::Tensor>;

// A parameter, buffer or constant.
struct GraphTensor {
  // Its names in the PyTorch module. Tied weights have several.
  std::vector<std::string> names;
  std::vector<int64_t> shape;
  at::ScalarType type = at::kFloat;
  TensorRole role = TensorRole::kTrained;
  bool in_state_dict = true;
  // Its data, if it is not in the state_dict.
  at::Tensor constant;
  // In a built-in model, elements start uniform in [-bound, bound).
  double initial_bound = 0;
};

// What is known of a value before the graph runs.
struct ValueInfo {
  // Unset for all but tensors.
  std::optional<at::ScalarType> type;
  std::vector<Extent> shape;

  bool floating() const { return type && (at::isFloatingType(*type) || at::isComplexType(*type)); }
};

// An argument of a node: a constant, one of the graph's values, a list, or the device in use.
struct Argument {
  enum class Kind : uint8_t { kConstant, kValue, kList, kDevice };

  static Argument Constant(c10::IValue constant) { return {.constant = std::move(constant)}; }
  static Argument Of(int value) { return {.kind = Kind::kValue, .value = value}; }

  bool is_none() const { return kind == Kind::kConstant && constant.isNone(); }
  // Returns the graph's values that this argument is, or lists.
  std::vector<int> Values() const;

  Kind kind = Kind::kConstant;
  c10::IValue constant;
  int value = kNoValue;
  std::vector<Argument> items;
};

// The blocks of Python code around a node.
struct Region {
  bool no_grad = false;
  // kFloat turns autocast off. Unset leaves it as the job has it.
  std::optional<at::ScalarType> autocast;
  // The node runs only if this value is True.
  int condition = kNoValue;
};

// One call of an operator.
struct Node {
  // Null if the operator has no argument of that name.
  const Argument* Find(std::string_view name) const;
  Argument* Find(std::string_view name);
  // Unset unless the argument is a constant bool or number.
  std::optional<double> Number(std::string_view name) const;
  std::vector<int> Reads() const;
  std::vector<int> Results() const;
  // An in-place form, such as "add_", counts as the plain operator.
  bool IsOneOf(std::initializer_list<std::string_view> ops) const;
  bool DrawsRandomNumbers() const;
  bool UsesBatchStatistics() const { return op == "batch_norm" && Number("training") == 1; }
  // For messages: "linear in h.0.attn".
  std::string Place() const { return module.empty() ? op : op + " in " + module; }

  // The operator's name without namespace and overload, such as "add_".
  std::string op;
  // Null for Python's operators on numbers.
  const c10::FunctionSchema* schema = nullptr;
  // There is one for each argument of the schema, in its order.
  std::vector<Argument> arguments;
  // For each result, its value or those of its items. A result that is None has none.
  std::vector<std::vector<int>> results;
  // The path of the module that it came from, such as "h.0.attn".
  std::string module;
  Region region;
  // ATen says that it may draw random numbers.
  bool seeded = false;
};

// A run of nodes that is computed, recomputed and differentiated as one.
struct Layer {
  Range nodes;
  // Values from before it that it reads, and its own that are needed after it.
  std::vector<int> inputs;
  std::vector<int> outputs;
  // Those inputs that it, or a later layer, changes in place.
  std::vector<int> changed_inputs;
  // The graph's tensors that it reads, also through views.
  std::vector<int> tensors;
};

// A model as operators over numbered values. Built-in and exported models both take this form.
struct Graph {
  struct Input {
    std::string name;
    int value;
  };

  int AddValue(ValueInfo info = {}) {
    values.push_back(std::move(info));
    return static_cast<int>(values.size()) - 1;
  }
  bool IsTensor(int value) const { return value < std::ssize(tensors); }
  // Whether its guards allow inputs of these shapes.
  absl::Status CheckShapes(ShapeGuard::Shapes shapes) const;

  // The tensors are the graph's first values, so a tensor's index is also its value's.
  std::vector<GraphTensor> tensors;
  std::vector<ValueInfo> values;
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<int> outputs;
  std::vector<Layer> layers;
  std::vector<ShapeGuard> guards;
  // It has a SyncBatchNorm, whose statistics are those of the whole batch.
  bool normalizes_whole_batch = false;
};

}  // namespace muster
