#include "worker/job/validation.h"

#include <algorithm>
#include <numeric>

#include "common/base/status.h"
#include "common/spec/metrics_spec.h"
#include "worker/base/catch_errors.h"
#include "worker/job/early_stopping.h"

namespace muster {
namespace {

// Whether a row's score depends on which others are scored with it.
bool ScoresInBatches(const Workload& workload) {
  const Dataset* rows = workload.data.validation.get();
  return !workload.model.needs_whole_batch.empty() ||
         (rows != nullptr && rows->has_unequal_rows() && !workload.model.padding.ignores_padding);
}

// Returns `own` in an order that needs little padding, or nothing if the order is to stay.
std::vector<int64_t> SortedByLength(const Workload& workload, Range own) {
  const Dataset& dataset = *workload.data.validation;
  if (!dataset.has_unequal_rows() || ScoresInBatches(workload)) return {};
  std::vector<int64_t> rows(own.size());
  std::iota(rows.begin(), rows.end(), own.begin);
  std::ranges::stable_sort(rows, {}, [&](int64_t row) { return dataset.MeanLength(row); });
  return rows;
}

}  // namespace

int64_t RowsScoredTogether(const Workload& workload, int sharers) {
  // Each site tries the model on its own rows, so sites could disagree about that.
  const bool at_sites = workload.spec.data().has_private_() && workload.spec.model().has_exported();
  return ScoresInBatches(workload) || at_sites ? RowsToScoreAtOnce(workload.spec, sharers) : 1;
}

absl::StatusOr<Score> ScoreRows(const Workload& workload, at::Device device, Evaluator& evaluator,
                                Range own, int64_t longest, int sharers,
                                absl::FunctionRef<absl::Status()> between_batches) {
  Score score(workload.loss.get(), &workload.metrics, device);
  if (longest == 0) return score;
  const int64_t most =
      std::min(RowsToScoreAtOnce(workload.spec, sharers), workload.model.rows.most);
  Batch batch(workload.data.validation.get(), device);
  const std::vector<int64_t> sorted = SortedByLength(workload, own);
  std::vector<int64_t> rows;
  for (int64_t first = own.begin; first < own.begin + longest; first += most) {
    MUSTER_RETURN_IF_ERROR(between_batches());
    rows.resize(Overlap(own, {first, first + most}).size());
    std::iota(rows.begin(), rows.end(), first);
    ReadRowsAhead(*workload.data.validation, Overlap(own, {first, first + (2 * most)}));
    for (int64_t& row : rows) row = sorted.empty() ? row : sorted[row - own.begin];
    if (!rows.empty()) batch.Gather(rows);
    try {
      MUSTER_RETURN_IF_ERROR(
          evaluator.Forward(rows.empty() ? nullptr : &batch, /*random_key=*/first));
      if (!rows.empty()) score.Add(evaluator.outputs(), batch);
    } catch (const ModelError& error) {
      if (rows.empty() || workload.spec.data().has_private_()) throw;
      const auto [least, last] = std::ranges::minmax(rows);
      throw ModelError(
          absl::StrCat(error.what(), "; in a validation, among its rows ", least, " to ", last));
    }
  }
  return score;
}

absl::StatusOr<v1::Validation> Validate(const DeviceContext& context, Evaluator& evaluator,
                                        absl::FunctionRef<absl::Status()> between_batches) {
  const int64_t rows = context.workload.data.validation->rows();
  const int devices = context.collective.size();
  const bool in_batches = ScoresInBatches(context.workload);
  const int64_t unit = RowsScoredTogether(context.workload, 1);
  const auto share = [&](int rank) { return Share(rows, rank, devices, unit); };
  MUSTER_ASSIGN_OR_RETURN(
      const Score score,
      ScoreRows(context.workload, context.device(), evaluator, share(context.collective.rank()),
                share(0).size(), in_batches ? 1 : devices, between_batches));
  const auto sum = [&](std::span<double> values) -> absl::Status {
    const at::Tensor here = at::from_blob(values.data(), {std::ssize(values)}, at::kDouble);
    const at::Tensor staged = here.to(context.device());
    MUSTER_RETURN_IF_ERROR(context.collective.AllReduce(staged, ReduceOp::kSum));
    here.copy_(staged);
    return absl::OkStatus();
  };
  return score.Result({context.collective.rank(), devices, sum});
}

void PostValidation(const v1::JobSpec& spec, v1::Validation validation, int64_t epoch,
                    const stored::v1::Counters& counters, Mailbox& mailbox) {
  validation.set_step(counters.step());
  validation.set_epoch(epoch);
  if (validation.has_ema()) {
    validation.mutable_ema()->set_step(counters.step());
    validation.mutable_ema()->set_epoch(epoch);
  }
  if (HasMetric(spec, v1::AUC) && !validation.has_auc() &&
      counters.earlier_standing().step() == 0) {
    mailbox.PostNotice(
        counters.step(),
        "there is no auc, since the validation rows are all of one class or a score is NaN");
  }
  protocol::v1::Note note;
  *note.mutable_validation() = std::move(validation);
  mailbox.PostNote(std::move(note));
  if (!StopsEarly(spec, counters)) return;
  mailbox.PostNotice(
      counters.step(),
      absl::StrCat("stopping early: the validation ", MetricName(spec.early_stopping().metric()),
                   " has not improved in ", counters.standing().misses(), " validations"));
}

}  // namespace muster
