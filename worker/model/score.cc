#include "worker/model/score.h"

#include <algorithm>
#include <cmath>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "worker/base/catch_errors.h"
#include "worker/base/range.h"

namespace muster {
namespace {

// The counts of the classes follow these.
enum Total : uint8_t {
  kLoss,
  kCount,
  kRows,
  kLabels,
  kCorrect,
  kInTop5,
  kAbsoluteError,
  kSquaredError,
  kTotals
};
enum ClassCount : uint8_t { kLabelled, kPredicted, kRight, kClassCounts };

double ShareOrZero(double part, double whole) { return whole == 0 ? 0 : part / whole; }

// As in scikit-learn, the mean leaves out a class that is neither a label nor a prediction, unless
// each class is a question of its own.
void ScoreClasses(const MetricPlan& plan, const double* counts, v1::Validation& result) {
  const int64_t classes = plan.classes();
  const bool counts_all = plan.kind == PredictionKind::kBinary && plan.width > 1;
  double sum = 0;
  int64_t present = 0;
  for (int index = 0; index < classes; ++index) {
    const double labelled = counts[(kLabelled * classes) + index];
    const double predicted = counts[(kPredicted * classes) + index];
    const double right = counts[(kRight * classes) + index];
    const double f1 = ShareOrZero(2 * right, labelled + predicted);
    sum += f1;
    if (counts_all || labelled + predicted > 0) ++present;
    if (!plan.Has(v1::PER_CLASS)) continue;
    v1::Validation::ClassScore& score = *result.add_per_class();
    score.set_name(index < plan.label.classes_size() ? plan.label.classes(index)
                                                     : absl::StrCat(index));
    score.set_examples(static_cast<int64_t>(labelled));
    score.set_precision(ShareOrZero(right, predicted));
    score.set_recall(ShareOrZero(right, labelled));
    score.set_f1(f1);
  }
  if (plan.Has(v1::F1)) result.set_f1(sum / static_cast<double>(present));
}

// Small training batches would make a built-in model's validation needlessly slow.
constexpr int64_t kMinBuiltInRows = 256;

}  // namespace

int64_t RowsToScoreAtOnce(const v1::JobSpec& spec, int devices) {
  if (spec.has_micro_batch_size()) return spec.micro_batch_size();
  const int64_t in_training = DivideUp(spec.batch_size(), devices);
  return std::max(in_training, spec.model().has_exported() ? 1 : kMinBuiltInRows);
}

Score::Score(const Loss* loss, const MetricPlan* plan, at::Device device)
    : loss_(loss),
      plan_(plan),
      totals_(at::zeros({kTotals + (plan->CountsClasses() ? kClassCounts * plan->classes() : 0)},
                        at::TensorOptions(device).dtype(at::kDouble))) {}

void Score::Add(std::span<Value* const> outputs, const Batch& batch) {
  const bool is_own = plan_->comparison.has_value();
  loss_->Add(outputs.first(outputs.size() - (is_own ? 2 : 0)), batch,
             {totals_[kLoss], totals_[kCount]});
  totals_[kRows].add_(batch.rows());
  if (plan_->metrics.empty()) return;

  const at::Tensor& output = (is_own ? outputs[outputs.size() - 2] : outputs[0])->tensor();
  const at::Tensor& labels = is_own ? outputs.back()->tensor() : batch.labels();
  const auto as_rows = [&](const at::Tensor& values) { return values.reshape({-1, plan_->width}); };
  BlameModel([] { return "the metrics"; },
             [&] {
               if (plan_->kind == PredictionKind::kClasses) {
                 const int64_t classes = is_own ? 1 : ClassDimension(output, labels);
                 return AddClasses(as_rows(output.movedim(classes, -1)),
                                   labels.reshape(-1).to(at::kLong));
               }
               if (plan_->kind == PredictionKind::kBinary)
                 return AddBinary(as_rows(output), as_rows(labels));
               AddValues(as_rows(output), as_rows(labels));
             });
}

at::Tensor Score::ClassCounts() const { return totals_.slice(0, kTotals).view({kClassCounts, -1}); }

void Score::AddClasses(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor counted =
      labels.ne(plan_->comparison.value_or(Comparison()).ignore_index.value_or(kIgnoredLabel));
  // Only a model with its own loss can have let such a label through.
  TORCH_CHECK(!plan_->comparison || !labels.lt(0)
                                         .logical_or_(labels.ge(plan_->width))
                                         .logical_and_(counted)
                                         .any()
                                         .item<bool>(),
              "a label is not the number of one of the ", plan_->width, " logits");
  const at::Tensor predicted = logits.argmax(1);
  const at::Tensor right = predicted.eq(labels).logical_and_(counted);
  totals_[kLabels].add_(counted.sum());
  totals_[kCorrect].add_(right.sum());

  const at::Tensor places = labels.clamp(0, plan_->width - 1);
  if (plan_->CountsClasses()) {
    ClassCounts()[kLabelled].index_add_(0, places, counted.to(at::kDouble));
    ClassCounts()[kPredicted].index_add_(0, predicted, counted.to(at::kDouble));
    ClassCounts()[kRight].index_add_(0, places, right.to(at::kDouble));
  }
  if (!plan_->Has(v1::TOP5) && !plan_->Has(v1::AUC)) return;
  const at::Tensor numbers = at::arange(plan_->width, labels.options());
  const at::Tensor column = places.unsqueeze(1);
  if (plan_->Has(v1::TOP5)) {
    constexpr int kTop = 5;
    // Of equal logits the higher class comes first, as in scikit-learn. NaN is behind nothing.
    const at::Tensor own = logits.gather(1, column);
    const at::Tensor behind =
        logits.lt(own).logical_or_(logits.eq(own).logical_and_(numbers.le(column)));
    totals_[kInTop5].add_(behind.sum(1).gt(plan_->width - kTop).logical_and_(counted).sum());
  }
  if (plan_->Has(v1::AUC)) {
    // The logarithm keeps probabilities near 1 apart in float32.
    const at::Tensor rows = counted.cpu().nonzero().view(-1);
    ranked_.Add(logits.to(at::kDouble).log_softmax(1).to(at::kFloat).cpu().index_select(0, rows),
                numbers.eq(column).cpu().index_select(0, rows));
  }
}

void Score::AddBinary(const at::Tensor& logits, const at::Tensor& labels) {
  at::Tensor predicted = logits.gt(0);
  at::Tensor positive = labels.gt(0.5);
  totals_[kLabels].add_(positive.numel());
  totals_[kCorrect].add_(predicted.eq(positive).sum());
  if (plan_->Has(v1::AUC)) ranked_.Add(logits.to(at::kFloat), positive);
  if (!plan_->CountsClasses()) return;
  if (plan_->width == 1) {
    predicted = at::cat({predicted.logical_not(), predicted}, 1);
    positive = at::cat({positive.logical_not(), positive}, 1);
  }
  ClassCounts()[kLabelled].add_(positive.sum(0));
  ClassCounts()[kPredicted].add_(predicted.sum(0));
  ClassCounts()[kRight].add_(predicted.logical_and(positive).sum(0));
}

void Score::AddValues(const at::Tensor& values, const at::Tensor& labels) {
  at::Tensor errors = values.to(at::kDouble).sub(labels.to(at::kDouble));
  if (const auto& scales = plan_->label.scale(); !scales.empty()) {
    const at::Tensor factors = at::tensor(at::ArrayRef(scales.data(), scales.size()), at::kDouble);
    errors = errors.view({-1, scales.size()}).mul(factors.to(errors.device()));
  }
  totals_[kLabels].add_(errors.numel());
  totals_[kAbsoluteError].add_(errors.abs().sum());
  totals_[kSquaredError].add_(errors.square().sum());
}

void Score::Merge(const Score& other) {
  totals_.add_(other.totals_.to(totals_.device()));
  ranked_.Merge(other.ranked_);
}

absl::StatusOr<v1::Validation> Score::Result(const Scorers& scorers) const {
  const at::Tensor on_host = totals_.cpu().clone();
  const std::span totals(on_host.mutable_data_ptr<double>(), on_host.numel());
  MUSTER_RETURN_IF_ERROR(scorers.sum(totals));

  v1::Validation result;
  result.set_examples(static_cast<int64_t>(totals[kRows]));
  result.set_loss(totals[kLoss] / totals[kCount]);
  if (plan_->labels_are_tokens) result.set_perplexity(std::exp(result.loss()));
  const double labels = totals[kLabels];
  if (plan_->Has(v1::ACCURACY)) result.set_accuracy(totals[kCorrect] / labels);
  if (plan_->Has(v1::TOP5)) result.set_top5(totals[kInTop5] / labels);
  if (plan_->Has(v1::MAE)) result.set_mae(totals[kAbsoluteError] / labels);
  if (plan_->Has(v1::RMSE)) result.set_rmse(std::sqrt(totals[kSquaredError] / labels));
  if (plan_->CountsClasses()) ScoreClasses(*plan_, &totals[kTotals], result);
  if (plan_->Has(v1::AUC)) {
    MUSTER_ASSIGN_OR_RETURN(const std::optional<double> auc, ranked_.Auc(plan_->width, scorers));
    if (auc) result.set_auc(*auc);
  }
  return result;
}

}  // namespace muster
