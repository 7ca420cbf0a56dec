#include "worker/model/score.h"

#include <cmath>

#include <ATen/ops/zeros.h>

#include "worker/device/catch_errors.h"

namespace muster {
namespace {

enum Total : uint8_t { kLoss, kCorrect, kCount, kRows, kTotals };

}  // namespace

Score::Score(const Loss* loss, at::Device device)
    : loss_(loss), totals_(at::zeros({kTotals}, at::TensorOptions(device).dtype(at::kDouble))) {}

void Score::Add(std::span<Value* const> outputs, const Batch& batch) {
  BlameModel([] { return "the loss"; },
             [&] {
               const LossSum loss = loss_->Sum(outputs, batch);
               totals_[kLoss].add_(loss.sum);
               totals_[kCount].add_(loss.count);
             });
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
