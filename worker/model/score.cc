#include "worker/model/score.h"

#include <algorithm>
#include <cmath>

#include <ATen/ops/zeros.h>

#include "worker/base/range.h"

namespace muster {
namespace {

enum Total : uint8_t { kLoss, kCorrect, kCount, kRows, kTotals };

// Small training batches would make a built-in model's validation needlessly slow.
constexpr int64_t kMinBuiltInRows = 256;

}  // namespace

int64_t RowsToScoreAtOnce(const v1::JobSpec& spec, int devices) {
  if (spec.has_micro_batch_size()) return spec.micro_batch_size();
  const int64_t in_training = DivideUp(spec.batch_size(), devices);
  return std::max(in_training, spec.model().has_exported() ? 1 : kMinBuiltInRows);
}

Score::Score(const Loss* loss, at::Device device)
    : loss_(loss), totals_(at::zeros({kTotals}, at::TensorOptions(device).dtype(at::kDouble))) {}

void Score::Add(std::span<Value* const> outputs, const Batch& batch) {
  loss_->Add(outputs, batch, {totals_[kLoss], totals_[kCount]});
  totals_[kRows].add_(batch.rows());
  if (loss_->has_accuracy()) totals_[kCorrect].add_(loss_->Correct(outputs[0]->tensor(), batch));
}

v1::Validation Score::Result(bool labels_are_tokens) const {
  const at::Tensor on_host = totals_.cpu();
  const auto* totals = on_host.const_data_ptr<double>();
  v1::Validation result;
  result.set_examples(static_cast<int64_t>(totals[kRows]));
  result.set_loss(totals[kLoss] / totals[kCount]);
  if (loss_->has_accuracy()) result.set_accuracy(totals[kCorrect] / totals[kCount]);
  if (labels_are_tokens) result.set_perplexity(std::exp(result.loss()));
  return result;
}

}  // namespace muster
