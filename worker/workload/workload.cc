#include "worker/workload/workload.h"

#include <algorithm>
#include <set>

#include <absl/crc/crc32c.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/status.h"
#include "common/spec/strategy_kind.h"
#include "common/storage/job_roots.h"
#include "worker/model/batch_cut.h"
#include "worker/model/built_in.h"
#include "worker/model/class_weights.h"
#include "worker/model/fuse_loss.h"
#include "worker/model/graph/layers.h"
#include "worker/model/model_checks.h"
#include "worker/optim/rules/merge_rule.h"
#include "worker/workload/initial_weights.h"

namespace muster {
namespace {

absl::StatusOr<JobData> ReadData(const v1::JobSpec& spec, const Site& site, const Model& model,
                                 const std::vector<Moments>& pooled) {
  return spec.data().has_private_() ? LoadOwnRows(site, spec, model.Needs(), pooled)
                                    : LoadJobData(spec, model.Needs());
}

// Each partition's share of the batch is a batch of its own.
absl::Status CheckPartitionBatches(const Workload& workload, const char* reason) {
  for (int partition = 0; partition < workload.spec.data().partitions(); ++partition) {
    const int64_t rows = workload.schedule.CountRowsOf(partition);
    const int64_t share = RowsPerStep(workload.spec, partition);
    if (rows == 0) continue;
    const int64_t last_step = workload.schedule.StepsPerEpochOf(partition) - 1;
    if (workload.schedule.CountRows(partition, last_step) >= workload.model.rows.least) continue;
    return Invalid("batch_size: ", reason, "which is what a share of ", share, " leaves of the ",
                   rows, " rows of partition ", partition,
                   " for an epoch's last step; use another size");
  }
  return absl::OkStatus();
}

absl::Status CheckRows(const Workload& workload) {
  const v1::JobSpec& spec = workload.spec;
  const Extent& allowed = workload.model.rows;
  const int64_t batch = Averages(spec) ? RowsPerStep(spec, 0) : spec.batch_size();
  const int64_t most = std::min(workload.passes.most, batch);
  if (std::min(most + allowed.least - 1, batch) > allowed.most) {
    return Invalid("micro_batch_size: the model was exported for at most ", allowed.most,
                   " rows; set it to ", allowed.most - allowed.least + 1,
                   " or less, or export without that maximum");
  }
  constexpr const char* kReason = "the model's BatchNorm cannot train on one row, ";
  if (most < allowed.least) {
    return Invalid(kReason, "so batch_size and micro_batch_size must be at least 2");
  }
  if (Averages(spec)) return CheckPartitionBatches(workload, kReason);
  if (workload.schedule.CountRows(workload.schedule.steps_per_epoch() - 1) < allowed.least) {
    return Invalid("batch_size: ", kReason, "which is what ", spec.batch_size(), " leaves of the ",
                   workload.data.train->rows(), " rows for an epoch's last step; use another size");
  }
  return absl::OkStatus();
}

absl::Status PlanBalancing(const v1::Ordering::Balancing& settings, Workload& workload) {
  if (workload.data.block_rows > 0) {
    return Invalid("ordering: ", KindName(workload.spec.ordering()),
                   " would read the rows at random, ",
                   "but a table of this size is read from disk in blocks; use reshuffle");
  }
  workload.sketch = PlanSketch(
      workload.model.training,
      settings.has_sketch_size() ? std::optional<int64_t>(settings.sketch_size()) : std::nullopt,
      workload.spec.seed());
  if (workload.sketch.length == 0) {
    return Invalid(
        "ordering: the model trains no linear layer, embedding or convolution whose "
        "gradients can be balanced; use reshuffle");
  }
  workload.lanes =
      std::make_unique<Lanes>(workload.spec, &workload.schedule, workload.sketch.length);
  workload.notices.push_back(workload.sketch.summary);
  absl::StrAppend(workload.identity.mutable_order(), " at first, then ",
                  KindName(workload.spec.ordering()), " on vectors of ", workload.sketch.length,
                  " from seed ", workload.spec.seed());
  return workload.lanes->CheckSize();
}

void FitLossToData(const v1::JobSpec& spec, const JobData& data, Model& model) {
  // If the labels are as long as the output's last dimension, the classes may be in the other.
  if (spec.loss() == v1::CROSS_ENTROPY && data.labels_are_tokens && BalancingOf(spec) == nullptr &&
      spec.loss_options().ByteSizeLong() == 0 && model.needs.output.size() == 2 &&
      data.train->fields().back().shape.at(0) != model.needs.output[1].least) {
    model.trains_with_own_loss = FuseBuiltInLoss(model.training);
    CutIntoLayers(model.training);
  }
  if (!data.has_ignored_labels) return;
  LeaveOutIgnoredLabels(model.training);
  LeaveOutIgnoredLabels(model.evaluation);
}

// Follows the checksum in the description of rows that are fetched as needed.
constexpr std::string_view kOfVersions = " of their objects' versions";

std::string CountOfRows(const JobData& data) {
  return absl::StrCat(data.train->rows(), " training rows");
}

std::string DescribeRows(const JobData& data) {
  return absl::StrFormat("%s with checksum %08x%s", CountOfRows(data), data.crc32c,
                         data.train->remote() != nullptr ? kOfVersions : "");
}

absl::Status PlanUpdates(Workload& workload) {
  const v1::Optimizer& optimizer = workload.spec.optimizer();
  MUSTER_ASSIGN_OR_RETURN(workload.matrices,
                          ChooseMatrices(optimizer, workload.layout, workload.notices));
  MUSTER_ASSIGN_OR_RETURN(workload.groups, ResolveGroups(optimizer, workload.layout,
                                                         workload.matrices, workload.notices));
  if (workload.matrices.empty()) return absl::OkStatus();
  // A checkpoint's moments mean something else if other parameters were the matrices.
  std::set<std::string> names;
  for (const Matrix& matrix : workload.matrices) {
    names.insert(workload.model.training.tensors[matrix.tensor].names.front());
  }
  absl::StrAppendFormat(workload.identity.mutable_optimizer(),
                        " on %d matrices whose names have checksum %08x", names.size(),
                        static_cast<uint32_t>(absl::ComputeCrc32c(absl::StrJoin(names, " "))));
  return absl::OkStatus();
}

FlatLayout::Options SlotsOf(const v1::JobSpec& spec, const Optimizer& optimizer) {
  return {.moment_names = optimizer.slots(),
          .has_outer_momentum = Averages(spec) && RuleOf(spec.strategy()).has_momentum(),
          .has_average = spec.optimizer().has_ema(),
          .shards_frozen = ShardingOf(spec).stage() == 3};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workload>> Workload::Load(const v1::JobSpec& job_spec,
                                                         const std::string& uid,
                                                         const Site& own_site) {
  if (!own_site.files.empty() && !job_spec.data().has_private_()) {
    return Refused("worker ", own_site.name, " has --private-data, and serves only jobs on that");
  }
  MUSTER_RETURN_IF_ERROR(AdmitModel(job_spec.model()));
  MUSTER_RETURN_IF_ERROR(AdmitData(job_spec.data()));
  Model model;
  if (job_spec.model().has_exported()) {
    MUSTER_ASSIGN_OR_RETURN(model, LoadModelToTrain(job_spec));
  }
  MUSTER_ASSIGN_OR_RETURN(JobData data, ReadData(job_spec, own_site, model, {}));
  if (job_spec.model().has_exported()) {
    MUSTER_RETURN_IF_ERROR(CheckExportedModel(job_spec, data, model));
    FitLossToData(job_spec, data, model);
  } else {
    model =
        BuiltInModel(job_spec.model(), data.preprocessing.inputs(), data.preprocessing.outputs());
  }
  MUSTER_ASSIGN_OR_RETURN(MetricPlan plan,
                          PlanMetrics(job_spec, model, data, data.validation.get()));
  MUSTER_RETURN_IF_ERROR(FitClassWeights(job_spec, plan.width, data));
  auto workload = std::make_unique<Workload>(job_spec, uid, std::move(model), std::move(data));
  workload->metrics = std::move(plan);
  workload->site = &own_site;
  MUSTER_RETURN_IF_ERROR(CheckRows(*workload));
  if (const v1::Ordering::Balancing* balancing = BalancingOf(job_spec)) {
    MUSTER_RETURN_IF_ERROR(PlanBalancing(*balancing, *workload));
  }
  MUSTER_RETURN_IF_ERROR(PlanUpdates(*workload));
  return workload;
}

Workload::Workload(v1::JobSpec job_spec, std::string uid, Model job_model, JobData job_data)
    : spec(std::move(job_spec)),
      job_uid(std::move(uid)),
      model(std::move(job_model)),
      data(std::move(job_data)),
      loss(MakeLoss(spec, data.preprocessing.label())),
      training_loss(model.trains_with_own_loss ? MakeModelsOwnLoss()
                                               : MakeLoss(spec, data.preprocessing.label())),
      optimizer(MakeOptimizer(spec.optimizer())),
      layout(&model.training, SlotsOf(spec, *optimizer)),
      schedule(spec, data.rows_per_file, data.block_rows),
      passes{.least = model.rows.least,
             .most = spec.has_micro_batch_size() ? spec.micro_batch_size() : spec.batch_size(),
             .fixed = spec.has_micro_batch_size() && DependsOnPasses(model.training)},
      notices(model.notices) {
  identity.set_model(model.description + " with " +
                     absl::AsciiStrToLower(v1::Loss_Name(spec.loss())));
  identity.set_optimizer(optimizer->kind() + (spec.optimizer().has_ema() ? " with ema" : ""));
  identity.set_data(DescribeRows(data));
  identity.set_order(schedule.Description());
  if (Averages(spec)) {
    absl::StrAppend(identity.mutable_optimizer(), " under ", KindName(spec.strategy()));
  }
  if (spec.data().has_private_()) {
    identity.set_data(DescribeColumns(data));
    absl::StrAppend(identity.mutable_order(), ", at ",
                    absl::StrJoin(spec.data().private_().sites(), " "));
  }

  notices.insert(notices.end(), data.notices.begin(), data.notices.end());
}

absl::Status Workload::UsePooledMoments(std::vector<Moments> moments) {
  if (moments.empty() || moments == pooled) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(JobData scaled, ReadData(spec, *site, model, moments));
  if (scaled.rows_per_file != data.rows_per_file) {
    return Refused("data.private: the data of site ", site->name, " changed while it was read");
  }
  data = std::move(scaled);
  metrics.label = data.preprocessing.label();
  pooled = std::move(moments);
  return absl::OkStatus();
}

std::optional<absl::Status> Workload::ReloadChangedData() {
  absl::Status change = data.train->CheckUnchanged({});
  if (data.validation != nullptr) change.Update(data.validation->CheckUnchanged({}));
  if (change.ok()) return std::nullopt;
  // A remote row holds a value that the model cannot take, and no other try would fare better.
  if (absl::IsInvalidArgument(change)) return Refused(change.message());
  if (spec.data().has_private_()) change = Refused("a file of site ", site->name, " was changed");
  absl::StatusOr<JobData> again = ReadData(spec, *site, model, pooled);
  // A file that is out of reach, or is being written, may yet be the same.
  if (absl::IsFailedPrecondition(again.status()) || absl::IsNotFound(again.status())) {
    return absl::UnavailableError(again.status().message());
  }
  if (!again.ok() || again->crc32c != data.crc32c ||
      again->validation_crc32c != data.validation_crc32c) {
    return Refused(change.message(),
                   ", and no longer holds the same rows; restore it, and go on with resume_from");
  }
  again->preprocessing = data.preprocessing;
  data = *std::move(again);
  return absl::AbortedError(absl::StrCat(change.message(), ", but holds the same rows"));
}

std::optional<LengthRule> Workload::LengthRuleOn(at::Device device) const {
  // A pass costs a CPU little, and short ones keep its memory low. A GPU needs long ones to be
  // busy, and a sharded model is gathered for each. Dropout's numbers must not depend on the
  // sharding.
  constexpr LengthRule kShortPasses{.most_tokens = 512, .pass_cost = 24};
  constexpr LengthRule kLongPasses{.most_tokens = int64_t{1} << 40, .pass_cost = 1024};
  if (!data.train->has_unequal_rows() || !model.padding.ignores_padding || lanes != nullptr) {
    return std::nullopt;
  }
  const bool gathers = ShardingOf(spec).stage() > 1 && !DependsOnPasses(model.training);
  LengthRule rule = device.is_cpu() && !gathers ? kShortPasses : kLongPasses;
  rule.most_rows = std::min(passes.most, model.rows.most);
  rule.end_to_end = model.padding.longest_joined > 0;
  if (rule.end_to_end) rule.most_tokens = std::min(rule.most_tokens, model.padding.longest_joined);
  return rule;
}

bool Workload::has_tokens() const {
  const std::vector<InputNeed>& inputs = model.needs.inputs;
  if (inputs.empty() || spec.data().has_private_()) return false;
  const Field& first = data.train->fields().front();
  return first.integer && first.shape.size() == 1 &&
         (data.labels_are_tokens || first.padding || inputs.front().name == "input_ids");
}

int64_t Workload::CountTokens(std::span<const int64_t> rows) const {
  const Field& first = data.train->fields().front();
  int64_t tokens = 0;
  for (const int64_t row : rows)
    tokens += first.padding ? data.train->Length(0, row) : first.shape[0];
  return tokens;
}

absl::StatusOr<stored::v1::Identity> Workload::IdentityLike(
    const stored::v1::Identity& saved, absl::FunctionRef<void(const std::string&)> notice) const {
  if (data.train->remote() == nullptr || spec.data().has_private_() ||
      saved.data().ends_with(kOfVersions) || !saved.data().starts_with(CountOfRows(data))) {
    return identity;
  }
  notice("copying the data once, since the checkpoint has a checksum of all its tokens");
  MUSTER_ASSIGN_OR_RETURN(const JobData whole, LoadJobData(spec, model.Needs(), Streaming::kNone));
  stored::v1::Identity by_values = identity;
  by_values.set_data(DescribeRows(whole));
  return by_values;
}

RunOptions Workload::Options(at::Device device, bool training, NodeObserver* observer) const {
  return {.device = device,
          .training = training,
          .bfloat16 = spec.precision() == v1::BFLOAT16,
          .recompute = training && spec.model().recompute(),
          .observer = observer};
}

}  // namespace muster
