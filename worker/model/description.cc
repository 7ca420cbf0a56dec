#include "worker/model/description.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <c10/util/accumulate.h>

#include "common/protocol/identity.h"

namespace muster {
namespace {

uint32_t ChecksumOfStructure(const Graph& graph) {
  std::string structure;
  for (const GraphTensor& tensor : graph.tensors) {
    absl::StrAppend(&structure, absl::StrJoin(tensor.names, ","), " ",
                    absl::StrJoin(tensor.shape, ","), "\n");
  }
  for (const Node& node : graph.nodes) absl::StrAppend(&structure, node.op, "\n");
  return static_cast<uint32_t>(absl::ComputeCrc32c(structure));
}

std::string TextOf(const Argument& argument) {
  const c10::IValue& constant = argument.constant;
  if (argument.kind == Argument::Kind::kValue) return absl::StrCat("%", argument.value);
  if (constant.isScalar()) return absl::StrFormat("%.17g", constant.toScalar().toDouble());
  if (constant.isString()) return constant.toStringRef();
  std::vector<std::string> items;
  items.reserve(argument.items.size());
  for (const Argument& item : argument.items) items.push_back(TextOf(item));
  if (constant.isIntList()) return absl::StrJoin(constant.toIntVector(), ",");
  return absl::StrJoin(items, ",");
}

// Of the operators' arguments, and of the tensors that no checkpoint holds.
uint32_t ChecksumOfSettings(const Graph& graph) {
  absl::crc32c_t crc{0};
  for (const Node& node : graph.nodes) {
    // Its message names the exporter's symbols.
    if (node.op.starts_with("_assert")) continue;
    for (const Argument& argument : node.arguments) {
      crc = absl::ExtendCrc32c(crc, TextOf(argument) + " ");
    }
    crc = absl::ExtendCrc32c(crc, node.region.no_grad ? "no_grad\n" : "\n");
  }
  for (const GraphTensor& tensor : graph.tensors) {
    if (tensor.in_state_dict) continue;
    const at::Tensor values = tensor.constant.contiguous();
    crc = absl::ExtendCrc32c(crc,
                             {static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  return static_cast<uint32_t>(crc);
}

}  // namespace

std::string DescribeExported(const Graph& graph) {
  int64_t trained = 0;
  for (const GraphTensor& tensor : graph.tensors) {
    if (tensor.role == TensorRole::kTrained) trained += c10::multiply_integers(tensor.shape);
  }
  return absl::StrFormat("exported graph %08x of %d trained parameters%s%08x",
                         ChecksumOfStructure(graph), trained, kModelSettings,
                         ChecksumOfSettings(graph));
}

}  // namespace muster
