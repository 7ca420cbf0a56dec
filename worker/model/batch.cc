#include "worker/model/batch.h"

#include <ATen/ops/empty.h>

namespace muster {

Batch::Batch(const Workload& workload, at::Device device)
    : input_width_(workload.data.preprocessing.inputs()),
      output_width_(workload.data.preprocessing.outputs()) {
  inputs_.on_host = at::empty({0}, at::kFloat);
  labels_.on_host =
      at::empty({0}, workload.spec.loss() == v1::CROSS_ENTROPY ? at::kLong : at::kFloat);
  for (Staged* staged : {&inputs_, &labels_}) staged->on_device = staged->on_host.to(device);
}

void Batch::Gather(const Dataset& dataset, std::span<const int64_t> rows) {
  const int64_t count = std::ssize(rows);
  dataset.GatherInputs(rows,
                       inputs_.on_host.resize_({count, input_width_}).mutable_data_ptr<float>());
  if (labels_.on_host.scalar_type() == at::kLong) {
    dataset.GatherClasses(rows, labels_.on_host.resize_({count}).mutable_data_ptr<int64_t>());
  } else {
    dataset.GatherTargets(
        rows, labels_.on_host.resize_({count, output_width_}).mutable_data_ptr<float>());
  }
  for (Staged* staged : {&inputs_, &labels_}) {
    if (!staged->on_device.is_cpu())
      staged->on_device.resize_(staged->on_host.sizes()).copy_(staged->on_host);
  }
}

}  // namespace muster
