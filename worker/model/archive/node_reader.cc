#include "worker/model/archive/node_reader.h"

#include <algorithm>
#include <span>

#include <ATen/core/function_schema.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"
#include "worker/model/archive/allowed_operators.h"

namespace muster {
namespace {

using schema::Json;
using Arguments = std::vector<Argument>;

struct Module {
  std::string path;
  std::string type;
};

// The stack is "KEY,PATH,CLASS;..." from the outermost module inwards.
Module ModuleOf(const Json& entry) {
  const std::string stack = entry.at("metadata").value("nn_module_stack", "");
  const std::vector<std::string> innermost =
      absl::StrSplit(stack.substr(stack.rfind(';') + 1), ',');
  if (innermost.size() < 3 || innermost[1].starts_with("_empty_nn_module")) return {};
  return {innermost[1], innermost[2]};
}

// Turns the JSON nodes of one graph or subgraph into nodes of a Graph.
class NodeReader {
 public:
  NodeReader(const Json& body, const Json& ranges, Graph& graph, Region region, std::string module)
      : body_(body), ranges_(ranges), graph_(graph), region_(region), module_(std::move(module)) {}

  absl::StatusOr<Arguments> Read(Scope scope) {
    scope_ = std::move(scope);
    const std::string outer_module = module_;
    for (const Json& entry : body_.at("nodes")) {
      module_ = ModuleOf(entry).path;
      if (module_.empty()) module_ = outer_module;
      const absl::Status status = ReadNode(entry);
      MUSTER_RETURN_IF_ERROR(module_ == outer_module ? status : At("in " + module_, status));
    }
    Arguments outputs;
    for (const Json& output : body_.at("outputs")) {
      MUSTER_ASSIGN_OR_RETURN(outputs.emplace_back(), Use(output));
    }
    return outputs;
  }

 private:
  absl::StatusOr<Argument> Use(const Json& choice) const {
    return schema::ReadArgument(choice, [&](const std::string& name) -> absl::StatusOr<Argument> {
      const auto found = scope_.find(name);
      if (found == scope_.end()) return Invalid("the value ", name, " is used before it is made");
      return found->second;
    });
  }

  // The names that a list of a node's outputs, or of a subgraph's inputs, declares.
  static absl::StatusOr<std::vector<std::string>> Names(const Json& choice) {
    std::vector<std::string> names;
    MUSTER_RETURN_IF_ERROR(schema::ReadArgument(choice, [&](const std::string& name) {
                             names.push_back(name);
                             return Argument();
                           }).status());
    return names;
  }

  absl::StatusOr<int> Declare(const std::string& name) {
    ValueInfo info;
    const Json& tensors = body_.at("tensor_values");
    if (tensors.contains(name)) {
      MUSTER_ASSIGN_OR_RETURN(
          info, schema::ReadTensorInfo(tensors.at(name), ranges_, /*is_input=*/false));
    }
    const int value = graph_.AddValue(std::move(info));
    scope_[name] = Argument::Of(value);
    return value;
  }

  void Append(Node node) {
    node.module = module_;
    node.region = region_;
    graph_.nodes.push_back(std::move(node));
  }

  absl::Status ReadNode(const Json& entry) {
    const std::string target = entry.at("target");
    // It names the device and the types of the export, and both may differ here.
    if (target == "torch.ops.aten._assert_tensor_metadata.default") return absl::OkStatus();
    const std::string_view block = absl::StripPrefix(target, "torch.ops.higher_order.");
    if (block == "cond") return ReadCond(entry);
    if (block == "wrap_with_set_grad_enabled" || block == "wrap_with_autocast") {
      return ReadBlock(entry, block == "wrap_with_autocast");
    }

    MUSTER_ASSIGN_OR_RETURN(Node node, NodeFor(target));
    if (node.schema != nullptr) {
      MUSTER_RETURN_IF_ERROR(At(target, BindByName(entry.at("inputs"), node)));
    } else {
      MUSTER_ASSIGN_OR_RETURN(node.arguments, Operands(entry, 0));
    }
    for (const Json& output : entry.at("outputs")) {
      MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, Names(output));
      std::vector<int>& result = node.results.emplace_back();
      for (const std::string& name : names) {
        MUSTER_ASSIGN_OR_RETURN(result.emplace_back(), Declare(name));
      }
    }
    graph_.normalizes_whole_batch |=
        node.UsesBatchStatistics() && absl::StrContains(ModuleOf(entry).type, "SyncBatchNorm");
    Append(std::move(node));
    return absl::OkStatus();
  }

  // The archive leaves out arguments that have their defaults.
  absl::Status BindByName(const Json& inputs, Node& node) const {
    size_t bound = 0;
    for (const c10::Argument& declared : node.schema->arguments()) {
      const auto given = std::ranges::find_if(
          inputs, [&](const Json& input) { return input.at("name") == declared.name(); });
      if (given != inputs.end()) {
        MUSTER_ASSIGN_OR_RETURN(node.arguments.emplace_back(), Use(given->at("arg")));
        ++bound;
      } else if (const auto& fallback = declared.default_value()) {
        node.arguments.push_back(Argument::Constant(*fallback));
      } else {
        return Invalid("lacks the argument ", declared.name());
      }
    }
    if (bound != inputs.size()) return Invalid("has an unknown argument; export with PyTorch 2.10");
    // With no tensor to take a device from, it would use the CPU.
    if (Argument* device = node.Find("device"); device != nullptr && node.Find("self") == nullptr) {
      device->kind = Argument::Kind::kDevice;
    }
    return absl::OkStatus();
  }

  // The node's arguments from `first` on.
  absl::StatusOr<Arguments> Operands(const Json& entry, size_t first) const {
    Arguments operands;
    for (size_t index = first; index < entry.at("inputs").size(); ++index) {
      MUSTER_ASSIGN_OR_RETURN(operands.emplace_back(), Use(entry.at("inputs").at(index).at("arg")));
    }
    return operands;
  }

  static const Json& Positional(const Json& entry, size_t index, const char* kind) {
    return entry.at("inputs").at(index).at("arg").at(kind);
  }

  // Pairs declared names with what they stand for.
  static absl::Status Bind(const Json& declared, std::span<const Argument> meanings, Scope& scope) {
    size_t next = 0;
    for (const Json& choice : declared) {
      MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, Names(choice));
      if (names.empty()) ++next;
      for (const std::string& name : names) {
        if (next >= meanings.size() || meanings[next].kind == Argument::Kind::kList) {
          return Invalid("a subgraph does not fit its node");
        }
        scope[name] = meanings[next++];
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Arguments> Inline(const Json& entry, size_t index,
                                   std::span<const Argument> operands, Region region) {
    const Json& body = Positional(entry, index, "as_graph").at("graph");
    Scope scope;
    MUSTER_RETURN_IF_ERROR(Bind(body.at("inputs"), operands, scope));
    return NodeReader(body, ranges_, graph_, region, module_).Read(std::move(scope));
  }

  // Arguments: enabled, body, ...; or for autocast: device, type, enabled, cache, body, ...
  absl::Status ReadBlock(const Json& entry, bool autocast) {
    Region region = region_;
    if (!autocast) {
      region.no_grad = !Positional(entry, 0, "as_bool").get<bool>();
    } else if (Positional(entry, 2, "as_bool").get<bool>()) {
      MUSTER_ASSIGN_OR_RETURN(region.autocast,
                              schema::ReadType(Positional(entry, 1, "as_scalar_type")));
    } else {
      region.autocast = at::kFloat;
    }
    const size_t body = autocast ? 4 : 1;
    MUSTER_ASSIGN_OR_RETURN(const Arguments operands, Operands(entry, body + 1));
    MUSTER_ASSIGN_OR_RETURN(const Arguments outputs, Inline(entry, body, operands, region));
    return Bind(entry.at("outputs"), outputs, scope_);
  }

  // Arguments: predicate, one branch, the other, a list of operands.
  absl::Status ReadCond(const Json& entry) {
    MUSTER_ASSIGN_OR_RETURN(const Argument predicate, Use(entry.at("inputs").at(0).at("arg")));
    MUSTER_ASSIGN_OR_RETURN(const Argument operands, Use(entry.at("inputs").at(3).at("arg")));
    std::vector<Arguments> branches;
    for (const char* test : {"truth", "not_"}) {
      Region region = region_;
      region.condition = graph_.AddValue();
      Append({.op = test, .arguments = {predicate}, .results = {{region.condition}}});
      MUSTER_ASSIGN_OR_RETURN(Arguments outputs,
                              Inline(entry, 1 + branches.size(), operands.items, region));
      branches.push_back(std::move(outputs));
    }
    if (branches[0].size() != branches[1].size()) return Invalid("the branches of cond differ");
    Arguments chosen;
    for (size_t index = 0; index < branches[0].size(); ++index) {
      const Argument& first = branches[0][index];
      chosen.push_back(Argument::Of(
          graph_.AddValue(first.value == kNoValue ? ValueInfo() : graph_.values[first.value])));
      Append({.op = "choose",
              .arguments = {predicate, first, branches[1][index]},
              .results = {{chosen.back().value}}});
    }
    return Bind(entry.at("outputs"), chosen, scope_);
  }

  const Json& body_;
  const Json& ranges_;
  Graph& graph_;
  Region region_;
  // Of the node being read.
  std::string module_;
  Scope scope_;
};

}  // namespace

absl::StatusOr<Arguments> ReadNodes(const Json& body, const Json& ranges, Scope scope,
                                    Graph& graph) {
  return NodeReader(body, ranges, graph, {}, "").Read(std::move(scope));
}

}  // namespace muster
