#include "worker/model/archive/program.h"

#include <map>
#include <set>
#include <span>

#include "common/base/status.h"
#include "worker/model/archive/node_reader.h"
#include "worker/model/archive/schema.h"

namespace muster {
namespace {

using schema::Json;

// Later minor versions only add to the schema, and what Muster does not know it refuses.
constexpr int kSchemaMajor = 8;
constexpr int kMaxJsonDepth = 128;

// Before the library builds a tree, some of whose operations recurse.
absl::Status CheckDepth(std::string_view json) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size() && depth <= kMaxJsonDepth; ++at) {
    const char letter = json[at];
    if (letter == '\\') ++at;
    if (letter == '"') in_string = !in_string;
    if (!in_string && (letter == '{' || letter == '[')) ++depth;
    if (!in_string && (letter == '}' || letter == ']')) --depth;
  }
  if (depth <= kMaxJsonDepth) return absl::OkStatus();
  return Invalid("the program is nested more than ", kMaxJsonDepth, " deep");
}

absl::Status CheckVersion(const Json& program) {
  const Json& version = program.at("schema_version");
  const int64_t major = schema::Integer(version.at("major"));
  if (major == kSchemaMajor) return absl::OkStatus();
  return Invalid("has schema version ", major, ".",
                 schema::Integer(version.value("minor", Json(0))), ", from PyTorch ",
                 program.value("torch_version", "?"), ", but Muster reads ", kSchemaMajor,
                 ".x; export it with PyTorch 2.10");
}

std::set<std::string> NamesRead(const Json& body) {
  std::set<std::string> names;
  for (const Json& node : body.at("nodes")) {
    for (const Json& input : node.at("inputs")) {
      // ReadNodes reports what is wrong with an argument.
      schema::ReadArgument(input.at("arg"), [&](const std::string& name) {
        names.insert(name);
        return Argument();
      }).IgnoreError();
    }
  }
  return names;
}

struct NamedView {
  std::string name;
  const StoredTensor* tensor;

  int64_t first_byte() const {
    return tensor->offset * static_cast<int64_t>(at::elementSize(tensor->type));
  }
};

// The graph reads a tied parameter under one of its names, so these are different tensors. PyTorch
// would update their common memory once for each.
absl::Status CheckApart(std::span<const NamedView> views) {
  std::map<std::string, std::vector<NamedView>> by_record;
  for (const NamedView& view : views) {
    std::vector<NamedView>& others = by_record[view.tensor->record];
    for (const NamedView& other : others) {
      const bool overlap =
          view.first_byte() < other.tensor->bytes && other.first_byte() < view.tensor->bytes;
      if (!overlap || !(view.tensor->requires_grad || other.tensor->requires_grad)) continue;
      return Invalid(other.name, " and ", view.name,
                     " are two tensors that share memory; to tie them, keep one parameter and take "
                     "its view in forward, as in F.linear(x, weight.t()), or else clone one");
    }
    others.push_back(view);
  }
  return absl::OkStatus();
}

absl::Status AddTensors(const Json& specs, const StoredTensors& stored,
                        const std::set<std::string>& names_read, Graph& graph, Scope& scope) {
  std::map<StoredTensor, int> seen;
  std::vector<NamedView> read;
  for (const Json& spec : specs) {
    const auto [kind, content] = schema::Member(spec);
    if (kind == "user_input" || kind == "constant_input") continue;
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") {
      return Invalid("an input of the kind ", kind, " is not supported");
    }
    const std::string name = content.at(kind + "_name");
    const auto found = stored.find(name);
    if (found == stored.end()) return Invalid("has no data for ", name);
    const StoredTensor& tensor = found->second;
    const auto [entry, is_new] = seen.emplace(tensor, graph.tensors.size());
    if (is_new) {
      const bool trained = kind == "parameter" && tensor.requires_grad;
      graph.tensors.push_back({.shape = tensor.shape,
                               .type = tensor.type,
                               .role = trained ? TensorRole::kTrained : TensorRole::kFixed,
                               .in_state_dict = content.value("persistent", kind == "parameter")});
      ValueInfo& info = graph.values[graph.AddValue({.type = tensor.type})];
      for (const int64_t size : tensor.shape) info.shape.push_back({size, size});
    }
    graph.tensors[entry->second].names.push_back(name);
    const std::string placeholder = content.at("arg").at("name");
    scope[placeholder] = Argument::Of(entry->second);
    if (names_read.contains(placeholder)) read.push_back({name, &tensor});
  }
  return CheckApart(read);
}

absl::Status AddGuards(const Json& program, Graph& graph) {
  std::vector<std::string> names;
  names.reserve(graph.inputs.size());
  for (const Graph::Input& input : graph.inputs) names.push_back(input.name);
  for (const Json& code : program.value("guards_code", Json::array())) {
    MUSTER_ASSIGN_OR_RETURN(ShapeGuard guard, ShapeGuard::Parse(code.get<std::string>(), names));
    graph.guards.push_back(std::move(guard));
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> ReadGraph(const Json& program, const StoredTensors& tensors) {
  MUSTER_RETURN_IF_ERROR(CheckVersion(program));
  const Json& body = program.at("graph_module").at("graph");
  const Json& signature = program.at("graph_module").at("signature");
  const Json& ranges = program.at("range_constraints");
  for (const Json& spec : signature.at("output_specs")) {
    if (spec.contains("user_output")) continue;
    return Invalid("has been through run_decompositions(); save it as torch.export.export made it");
  }

  Graph graph;
  Scope scope;
  MUSTER_RETURN_IF_ERROR(
      AddTensors(signature.at("input_specs"), tensors, NamesRead(body), graph, scope));
  for (const Json& spec : signature.at("input_specs")) {
    if (!spec.contains("user_input")) continue;
    const auto [kind, content] = schema::Member(spec.at("user_input").at("arg"));
    if (kind == "as_none") continue;
    if (kind != "as_tensor") return Invalid("takes a dynamic input that is not a tensor");
    const std::string name = content.at("name");
    MUSTER_ASSIGN_OR_RETURN(
        ValueInfo info,
        schema::ReadTensorInfo(body.at("tensor_values").at(name), ranges, /*is_input=*/true));
    graph.inputs.push_back({name, graph.AddValue(std::move(info))});
    scope[name] = Argument::Of(graph.inputs.back().value);
  }

  MUSTER_RETURN_IF_ERROR(AddGuards(program, graph));

  MUSTER_ASSIGN_OR_RETURN(const std::vector<Argument> outputs,
                          ReadNodes(body, ranges, std::move(scope), graph));
  for (const Argument& output : outputs) {
    if (output.kind == Argument::Kind::kValue) {
      graph.outputs.push_back(output.value);
    } else if (!output.is_none()) {
      // A constant, such as a count.
      graph.outputs.push_back(graph.AddValue());
      graph.nodes.push_back(
          {.op = "pos", .arguments = {output}, .results = {{graph.outputs.back()}}});
    }
  }
  if (graph.outputs.empty()) return Invalid("the model returns nothing");
  return graph;
}

}  // namespace

absl::StatusOr<Graph> ReadProgram(std::string_view json, const StoredTensors& tensors) {
  MUSTER_RETURN_IF_ERROR(CheckDepth(json));
  try {
    return ReadGraph(Json::parse(json), tensors);
  } catch (const Json::exception& error) {
    return Invalid("the program is damaged: ", error.what(), "; export it again");
  }
}

}  // namespace muster
