#include "worker/job/round_trainer.h"

#include <vector>

#include <ATen/ops/stack.h>
#include <absl/log/absl_log.h>
#include <absl/strings/str_cat.h>

#include "common/base/status.h"
#include "common/spec/strategy_kind.h"
#include "worker/job/faulty_rows.h"
#include "worker/job/model_failure.h"
#include "worker/job/validation.h"

namespace muster {
namespace {

// On any device's thread.
void NoteSkip(const GenerationContext& shared, int partition, int64_t step,
              std::span<const int64_t> rows) {
  const bool at_site = shared.workload.spec.data().has_private_();
  const std::string text = absl::StrCat(
      "partition ", partition, " skipped step ", step, ": the gradient was not finite on worker ",
      shared.setup.site.name, HasGroups(shared.workload.spec) ? " or its group" : "");
  const std::string with_rows = text + ", in rows " + ListRows(shared.workload, rows);
  const bool posted = ++shared.skipped_steps <= kMaxSkipsInHistory;
  if (posted) shared.setup.mailbox.PostNotice(step, at_site ? text : with_rows);
  if (!posted || at_site) ABSL_LOG(INFO) << with_rows;
}

}  // namespace

RoundContext MakeRoundContext(const GenerationContext& shared, Transport* transport,
                              PartitionGroup* group) {
  return {shared.workload,
          shared.setup.backend,
          shared.generation,
          shared.topology,
          transport,
          group,
          shared.abort,
          shared.setup.fault_hook,
          [&shared] { shared.setup.mailbox.PostActivity(); },
          std::bind_front(NoteSkip, std::cref(shared)),
          shared.order_link,
          std::bind_front(NameRowsOfFailure, std::cref(shared.workload))};
}

void RoundTrainer::set_counters(const stored::v1::Counters& counters) {
  state_.set_counters(counters);
  OnChange();
}

bool RoundTrainer::ValidationIsDue() const {
  return Validates(context_.generation.spec()) &&
         (counters().rounds().validation_due() || LimitReached());
}

absl::Status RoundTrainer::Open() {
  if (rounds_.planner().partitions().empty()) return Refused("no site that is there has rows");
  return OpenOwnLanes(context_, state_);
}

absl::StatusOr<StopSaveFlags> RoundTrainer::Advance(Flags flags) {
  MUSTER_ASSIGN_OR_RETURN(RoundResult result, rounds_.Run(flags));
  OnChange();
  if (!is_first_of_worker()) return result.flags;
  for (protocol::v1::StepMetrics& line : result.metrics) {
    NoteSumNorm(context_.order_link, line);
    shared_.setup.mailbox.PostMetrics(line);
  }
  shared_.setup.mailbox.PostCounters(counters());
  return result.flags;
}

absl::StatusOr<v1::Validation> RoundTrainer::Validate(int slot) {
  const Workload& workload = context_.workload;
  MUSTER_ASSIGN_OR_RETURN(const at::Tensor weights,
                          slot == 0 ? RoundTrainer::ResultWeights() : state_.slots()[slot]);
  context_.Enter(Phase::kValidate, counters().step());
  const int partitions = workload.spec.data().partitions();
  const int64_t unit = RowsScoredTogether(workload, partitions);
  const int64_t rows = workload.data.validation ? workload.data.validation->rows() : 0;
  const auto rows_of = [&](int rank) { return Share(rows, rank, context_.size(), unit); };
  const Range own = ScoresOwnRows(workload.spec) ? Range{0, rows} : rows_of(context_.rank());
  std::vector<Score> scores;
  while (std::ssize(scores) < rounds_.devices()) {
    scores.emplace_back(workload.loss.get(), &workload.metrics, at::kCPU);
  }
  MUSTER_RETURN_IF_ERROR(rounds_.OnDevices([&](LocalModel& model, int index) -> absl::Status {
    model.state.weights().copy_(weights);
    model.LoadBuffers(state_);
    const Range share = Share(own.size(), index, rounds_.devices(), unit);
    // The devices of a group gather each layer together, and so make equally many passes.
    if (context_.group != nullptr) model.engine->OnStateReplaced();
    const int64_t longest = (context_.group != nullptr ? rows_of(0) : share).size();
    MUSTER_ASSIGN_OR_RETURN(
        const Score score,
        ScoreRows(workload, model.device, *model.engine->MakeEvaluator(/*slot=*/0),
                  {own.begin + share.begin, own.begin + share.end}, longest, partitions,
                  [&] { return shared_.KeepGoing(); }));
    scores[index].Merge(score);
    return absl::OkStatus();
  }));
  for (const Score& score : scores | std::views::drop(1)) scores.front().Merge(score);
  return scores.front().Result({context_.rank(), context_.size(),
                                [&](std::span<double> values) { return context_.Sum(values); }});
}

// A job that stops early ends with the anchor that was validated.
absl::StatusOr<at::Tensor> RoundTrainer::ResultWeights() {
  if (!LimitReached()) return state_.weights();
  if (!result_.defined()) {
    MUSTER_ASSIGN_OR_RETURN(result_, rounds_.Result());
  }
  return result_;
}

}  // namespace muster
