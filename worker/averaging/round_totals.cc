#include "worker/averaging/round_totals.h"

#include <algorithm>
#include <functional>

#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

namespace muster {

RoundTotals::RoundTotals(const Graph* graph, int partitions)
    : graph_(graph), first_buffer_(kTotals + int64_t{partitions} * kPerPartition) {
  int64_t size = first_buffer_;
  for (const GraphTensor& tensor : graph->tensors) {
    if (tensor.role == TensorRole::kBuffer) size += 2 * c10::multiply_integers(tensor.shape);
  }
  values_.resize(size);
}

void RoundTotals::Add(const RoundTotals& other) {
  std::ranges::transform(values_, other.values_, values_.begin(), std::plus());
}

template <typename Visit>
void RoundTotals::ForEachBuffer(Visit visit) {
  double* next = values_.data() + first_buffer_;
  for (const GraphTensor& tensor : graph_->tensors) {
    if (tensor.role != TensorRole::kBuffer) continue;
    const int64_t size = c10::multiply_integers(tensor.shape);
    visit(tensor.names.front(), at::from_blob(next, tensor.shape, at::kDouble),
          at::from_blob(next + size, tensor.shape, at::kDouble));
    next += 2 * size;
  }
}

void RoundTotals::AddBuffers(const TensorsByName& trained, const TensorsByName& shared,
                             double share, bool leads) {
  values_[kBufferShare] += share;
  ForEachBuffer([&](const std::string& name, const at::Tensor& sum, const at::Tensor& changes) {
    const at::Tensor values = trained.at(name).cpu();
    if (!values.is_floating_point() && !leads) return;
    sum.add_(values.to(at::kDouble), values.is_floating_point() ? share : 1);
    changes.add_(values.ne(shared.at(name).cpu()));
  });
}

void RoundTotals::ApplyBuffers(const TensorsByName& shared) {
  ForEachBuffer([&](const std::string& name, const at::Tensor& sum, const at::Tensor& changes) {
    const at::Tensor& buffer = shared.at(name);
    const at::Tensor merged = buffer.is_floating_point() ? sum.div(values_[kBufferShare]) : sum;
    // Rounding must not move what no partition has changed.
    buffer.copy_(merged.to(buffer.scalar_type()).where(changes.gt(0), buffer.cpu()));
  });
}

}  // namespace muster
