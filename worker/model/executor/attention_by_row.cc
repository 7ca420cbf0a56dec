#include <array>

#include <ATen/ops/cat.h>

#include "worker/model/executor/boxed_call.h"

namespace muster {

bool CanAttendByRow(const Node& node) {
  return node.op == "scaled_dot_product_attention" && node.Find("attn_mask")->is_none() &&
         node.Number("is_causal") == 1;
}

BoxedCall WithAttentionByRow(const std::vector<int64_t>* lengths, BoxedCall call) {
  return [lengths, call = std::move(call)](std::vector<c10::IValue>& stack) {
    if (lengths->empty()) return call(stack);
    // Queries, keys and values are [rows, heads, positions, width], and kernels keep them with the
    // positions outermost. Splitting and joining in that order copies least.
    std::array<std::vector<at::Tensor>, 3> parts;
    for (size_t index = 0; index < parts.size(); ++index) {
      parts[index] = stack[index].toTensor().transpose(1, -2).split_with_sizes(*lengths, 1);
    }
    std::vector<at::Tensor> results;
    results.reserve(lengths->size());
    for (size_t row = 0; row < lengths->size(); ++row) {
      std::vector<c10::IValue> own = stack;
      for (size_t index = 0; index < parts.size(); ++index) {
        own[index] = parts[index][row].transpose(1, -2);
      }
      call(own);
      results.push_back(own.front().toTensor().transpose(1, -2));
    }
    stack = {at::cat(results, 1).transpose(1, -2)};
  };
}

}  // namespace muster
