#include "common/spec/job_spec.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/spec/averaging_spec.h"
#include "common/spec/field_checks.h"
#include "common/spec/images_spec.h"
#include "common/spec/metrics_spec.h"
#include "common/spec/mix_spec.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/site_spec.h"
#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

constexpr int64_t kMaxSpecBytes = 1 << 20;
constexpr size_t kMaxPathBytes = 4095;
constexpr int kMaxListLength = 10'000;
// A float counts rows, and names classes, exactly up to here.
constexpr int kMaxExactCount = 1 << 24;
constexpr int kMaxHiddenLayers = 256;
constexpr int kMaxHiddenWidth = 1 << 20;

using Strings = google::protobuf::RepeatedPtrField<std::string>;

bool StartsAtHome(std::string_view path) { return path == "~" || path.starts_with("~/"); }

void ResolvePath(const std::filesystem::path& folder, std::string& path) {
  // These are left for ResolveSpec, which would no longer recognise them.
  if (path.empty() || StartsAtHome(path)) return;
  if (!IsUrl(path)) path = (folder / path).lexically_normal().string();
  path.resize(WithoutLastSlashes(path).size());
}

void CheckPath(std::string_view field, std::string_view path, FieldChecks& checks) {
  checks.Require(!absl::StripAsciiWhitespace(path).empty(), field, "a path is empty");
  checks.Require(path.size() <= kMaxPathBytes, field, "a path has ", path.size(),
                 " bytes; the limit is ", kMaxPathBytes);
  const absl::Status address = CheckAddress(path);
  checks.Require(address.ok(), field, address.message());
  checks.Require(!StartsAtHome(path), field, Quoted(path),
                 " starts with ~, which is not expanded; write the folder in full");
  checks.Require(std::ranges::none_of(path, absl::ascii_iscntrl), field, Quoted(path),
                 " has a control character; separate folders with /");
}

void CheckLength(std::string_view field, int length, int limit, FieldChecks& checks) {
  checks.Require(length <= limit, field, "has ", length, " entries; the limit is ", limit);
}

void CheckPaths(std::string_view field, const Strings& paths, FieldChecks& checks) {
  CheckLength(field, paths.size(), kMaxListLength, checks);
  for (const std::string& path : paths) CheckPath(field, path, checks);
}

void CheckName(const std::string& name, FieldChecks& checks) {
  checks.Require(!name.empty(), "name", "is required");
  checks.Require(name == ValidJobName(name), "name", Quoted(name), " must be at most ",
                 kMaxJobNameLength,
                 " letters, digits, '-', '_' and '.', starting with a letter or digit; try ",
                 Quoted(ValidJobName(name)));
}

void CheckModel(const v1::Model& model, FieldChecks& checks) {
  checks.Require(
      model.kind_case() != v1::Model::KIND_NOT_SET, "model",
      "is required; use `linear: {}`, `mlp: {hidden: [128]}`, `exported: {path: model.pt2}` or "
      "`pretrained: {name: NAME}`");
  checks.Require(!model.has_pretrained(), "model.pretrained",
                 "is prepared where the job is submitted, so use `muster submit`, whose "
                 "--validate-only prints the prepared job");
  if (model.has_mlp()) {
    checks.Require(model.mlp().hidden_size() > 0, "model.mlp.hidden",
                   "needs at least one width, such as [128]; for none, use `linear: {}`");
    CheckLength("model.mlp.hidden", model.mlp().hidden_size(), kMaxHiddenLayers, checks);
    for (const int width : model.mlp().hidden()) {
      checks.Between("model.mlp.hidden", width, 1, kMaxHiddenWidth);
    }
  }
  if (model.has_exported()) {
    CheckPath("model.exported.path", model.exported().path(), checks);
    if (!model.exported().evaluation_path().empty()) {
      CheckPath("model.exported.evaluation_path", model.exported().evaluation_path(), checks);
    }
  }
  if (!model.initial_weights().empty()) {
    CheckPath("model.initial_weights", model.initial_weights(), checks);
  }
}

void ResolveExported(v1::JobSpec& spec, FieldChecks& checks) {
  if (!spec.model().has_exported()) {
    constexpr const char* kReason = "needs `model: {exported: {path: ...}}`";
    checks.Require(spec.loss() != v1::MODEL, "loss", "model ", kReason);
    checks.Require(!spec.data().has_sequence_length(), "data.sequence_length", kReason);
    checks.Require(!spec.has_virtual_devices(), "virtual_devices", kReason);
    return;
  }
  if (spec.has_virtual_devices()) {
    checks.Between("virtual_devices", spec.virtual_devices(), 1, kMaxExactCount);
    checks.Require(!Averages(spec) || spec.has_group(), "virtual_devices",
                   "is for ddp and sharded; under averaging, data.partitions cuts the batch");
  }
  if (spec.data().has_sequence_length()) {
    checks.Between("data.sequence_length", spec.data().sequence_length(), 1, kMaxExactCount);
  }
}

void ResolveValidation(v1::JobSpec& spec, FieldChecks& checks) {
  if (spec.has_validate_every()) checks.AtLeast("validate_every", spec.validate_every(), 1);
  if (spec.has_early_stopping()) {
    v1::EarlyStopping& stopping = *spec.mutable_early_stopping();
    if (!stopping.has_patience()) stopping.set_patience(3);
    if (!stopping.has_min_delta()) stopping.set_min_delta(0);
    if (!spec.checkpoint().has_keep_best()) spec.mutable_checkpoint()->set_keep_best(true);
    checks.AtLeast("early_stopping.patience", stopping.patience(), 1);
    checks.Coefficient("early_stopping.min_delta", stopping.min_delta());
  }
  for (const auto& [field, is_set] : {std::pair{"validate_every", spec.has_validate_every()},
                                      {"early_stopping", spec.has_early_stopping()},
                                      {"checkpoint.keep_best", spec.checkpoint().keep_best()}}) {
    checks.Require(Validates(spec) || !is_set, field,
                   "needs data.validation or data.validation_fraction");
  }
}

void ResolveCsv(v1::Csv& csv, FieldChecks& checks) {
  if (absl::EqualsIgnoreCase(csv.delimiter(), "tab") || csv.delimiter() == "\\t") {
    csv.set_delimiter("\t");
  }
  checks.Require(csv.delimiter().size() <= 1, "data.csv.delimiter", Quoted(csv.delimiter()),
                 " is not one ASCII character or \"tab\"");
  checks.Require(csv.delimiter().find_first_of("\"\r\n") == std::string::npos, "data.csv.delimiter",
                 "cannot be a quote or a line break");
  checks.Require(csv.decimal().empty() || csv.decimal() == "." || csv.decimal() == ",",
                 "data.csv.decimal", Quoted(csv.decimal()), R"( is not "." or ",")");
  checks.AtLeast("data.csv.skip_rows", csv.skip_rows(), 0);
}

void CheckCategories(const v1::Data& data, FieldChecks& checks) {
  constexpr const char* kField = "data.categories";
  CheckLength(kField, data.categories_size(), kMaxListLength, checks);
  std::set<std::string_view> columns;
  for (const v1::Data::Categories& declared : data.categories()) {
    checks.Require(
        !declared.column().empty() && !declared.values().empty(), kField,
        "each entry needs a column and its values, as in {column: size, values: [S, M]}");
    checks.Require(columns.insert(declared.column()).second, kField, Quoted(declared.column()),
                   " is listed twice");
    std::set<std::string_view> values;
    for (const std::string& value : declared.values()) {
      checks.Require(values.insert(value).second, kField, Quoted(value), " is listed twice for ",
                     Quoted(declared.column()));
    }
  }
}

void ResolvePartitions(v1::JobSpec& spec, FieldChecks& checks) {
  v1::Data& data = *spec.mutable_data();
  if (!data.has_partitions()) {
    if (data.partition_by_file()) {
      data.set_partitions(data.train_size());
    } else if (!Averages(spec)) {
      data.set_partitions(1);
    } else if (const int listed = spec.period().per_partition().steps_size(); listed > 0) {
      data.set_partitions(listed);
    } else {
      // The coordinator counts the devices at the start.
      return;
    }
  }
  checks.Require(!data.partition_by_file() || data.partitions() == data.train_size(),
                 "data.partitions", data.partitions(), " is not the number of training files, ",
                 data.train_size(), ", as partition_by_file needs; remove one of the two fields");
  checks.Between("data.partitions", data.partitions(), 1, kMaxPartitions);
}

void ResolveData(v1::Loss loss, v1::Data& data, FieldChecks& checks) {
  checks.Require(!data.train().empty() || !data.mix().empty() || data.has_private_(), "data.train",
                 "is required; name at least one file");
  checks.Require(data.text().empty(), "data.text", "needs model.pretrained");
  checks.Require(!data.has_max_length(), "data.max_length", "needs model.pretrained");
  CheckPaths("data.train", data.train(), checks);
  for (int index = 0; index < data.mix_size(); ++index) {
    CheckPaths(absl::StrCat("data.mix.", index, ".train"), data.mix(index).train(), checks);
  }
  CheckPaths("data.validation", data.validation(), checks);
  if (data.has_validation_fraction()) {
    const double fraction = data.validation_fraction();
    checks.Require(data.validation().empty(), "data.validation_fraction",
                   "cannot be used with data.validation; remove one of them");
    checks.Require(fraction > 0 && fraction < 1, "data.validation_fraction", fraction,
                   " must be above 0 and below 1, such as 0.1 for a tenth of the rows");
  }
  CheckLength("data.exclude", data.exclude_size(), kMaxListLength, checks);
  CheckLength("data.categorical", data.categorical_size(), kMaxListLength, checks);
  checks.Require(data.label().empty() || std::ranges::count(data.exclude(), data.label()) == 0,
                 "data.exclude", Quoted(data.label()),
                 " is the label, which is never a feature; remove it from the list");
  if (data.has_classes()) {
    checks.Require(loss == v1::CROSS_ENTROPY, "data.classes",
                   "applies only to `loss: cross_entropy`; remove it");
    checks.Between("data.classes", data.classes(), 2, kMaxExactCount);
  }
  if (data.has_csv()) ResolveCsv(*data.mutable_csv(), checks);
  CheckCategories(data, checks);
}

void ResolveSteps(v1::JobSpec& spec, FieldChecks& checks) {
  if (!spec.has_batch_size()) spec.set_batch_size(32);
  if (!spec.has_epochs() && !spec.has_max_steps() && !spec.has_max_rounds()) spec.set_epochs(1);
  if (!spec.has_max_skipped_steps()) spec.set_max_skipped_steps(10);
  checks.Between("batch_size", spec.batch_size(), 1, kMaxExactCount);
  checks.Require(spec.batch_size() >= spec.data().partitions(), "batch_size", spec.batch_size(),
                 " leaves some of the ", spec.data().partitions(),
                 " partitions without a row; use at least ", spec.data().partitions());
  if (spec.has_micro_batch_size()) {
    checks.Between("micro_batch_size", spec.micro_batch_size(), 1, kMaxExactCount);
  }
  if (spec.has_epochs()) checks.AtLeast("epochs", spec.epochs(), 1);
  if (spec.has_max_steps()) checks.AtLeast("max_steps", spec.max_steps(), 1);
  checks.AtLeast("max_skipped_steps", spec.max_skipped_steps(), 1);
  if (!spec.has_max_crashes()) spec.set_max_crashes(3);
  checks.AtLeast("max_crashes", spec.max_crashes(), 1);
  checks.Require(spec.precision() != v1::INT8, "precision",
                 "int8 is only for `compression`; use float32 or bfloat16");
}

void ResolveSharding(const std::string& field, v1::Strategy::Sharded& sharded,
                     FieldChecks& checks) {
  if (!sharded.has_stage()) sharded.set_stage(3);
  if (!sharded.has_redundancy()) sharded.set_redundancy(1);
  checks.Between(field + ".stage", sharded.stage(), 1, 3);
  checks.Between(field + ".redundancy", sharded.redundancy(), 0, 1);
}

void ResolveStrategy(v1::Strategy& strategy, FieldChecks& checks) {
  if (strategy.kind_case() == v1::Strategy::KIND_NOT_SET) strategy.mutable_ddp();
  if (strategy.has_sharded())
    ResolveSharding("strategy.sharded", *strategy.mutable_sharded(), checks);
}

void ResolveGroup(v1::JobSpec& spec, FieldChecks& checks) {
  v1::Group& group = *spec.mutable_group();
  if (!group.has_workers()) group.set_workers(1);
  checks.Between("group.workers", group.workers(), 1, kMaxWorkers);
  if (group.has_sharded()) ResolveSharding("group.sharded", *group.mutable_sharded(), checks);
  checks.Require(!spec.strategy().has_sharded(), "group",
                 "cannot be used with strategy.sharded, which shards over all workers; to shard "
                 "inside each group, set `strategy: {ddp: {}}` and `group.sharded`");
  checks.Require(
      !FilesGoThroughCoordinator(spec), "group",
      "needs workers that reach each other and the job's files, so it cannot be used with ",
      spec.data().has_private_() ? "data.private" : "`transport: relay`");
  checks.Require(!Averages(spec) || BalancingOf(spec) == nullptr, "group",
                 "cannot be used with both an averaging strategy and a balancing ordering; use "
                 "reshuffle");
  v1::WorkerRange& workers = *spec.mutable_workers();
  checks.Require(!workers.has_max() || workers.max() >= group.workers(), "workers.max",
                 workers.max(), " is too few for one group of ", group.workers(),
                 "; raise it, or lower group.workers");
  if (!workers.has_min()) workers.set_min(group.workers());
  if (!workers.has_max()) workers.set_max(std::max(workers.min(), group.workers()));
}

void ResolveOrdering(v1::JobSpec& spec, FieldChecks& checks) {
  v1::Ordering& ordering = *spec.mutable_ordering();
  if (ordering.kind_case() == v1::Ordering::KIND_NOT_SET) ordering.mutable_reshuffle();
  if (BalancingOf(spec) == nullptr) return;
  const std::string field = "ordering." + KindName(ordering);
  v1::Ordering::Balancing& balancing = ordering.has_cd_grab() ? *ordering.mutable_cd_grab()
                                       : ordering.has_grab()  ? *ordering.mutable_grab()
                                                              : *ordering.mutable_pair_balance();
  if (!balancing.has_shuffle_first_epoch()) balancing.set_shuffle_first_epoch(true);
  checks.Between(field + ".sketch_size", balancing.sketch_size(), 0, kMaxBalancedLength);
  checks.Require(!ordering.has_cd_grab() || !Averages(spec), field,
                 "needs all partitions to step together, as under ddp and sharded; with ",
                 KindName(spec.strategy()), ", use pair_balance or grab");
  checks.Require(!spec.data().has_private_(), field,
                 "cannot be used with private data, since it would send the coordinator the "
                 "gradients of single rows; use reshuffle");
}

void ResolveWorkers(v1::WorkerRange& workers, FieldChecks& checks) {
  if (!workers.has_min()) workers.set_min(1);
  if (!workers.has_max()) workers.set_max(workers.min());
  checks.Between("workers.min", workers.min(), 1, kMaxWorkers);
  checks.Between("workers.max", workers.max(), 1, kMaxWorkers);
  checks.Require(workers.max() >= workers.min(), "workers.max", workers.max(),
                 " must be at least workers.min, which is ", workers.min());
}

void ResolveOutputs(v1::JobSpec& spec, FieldChecks& checks) {
  v1::Checkpointing& checkpoint = *spec.mutable_checkpoint();
  if (!checkpoint.has_every_steps()) checkpoint.set_every_steps(1000);
  if (!checkpoint.has_every_seconds()) checkpoint.set_every_seconds(600);
  if (!checkpoint.has_keep()) checkpoint.set_keep(3);
  if (!spec.has_log_every()) spec.set_log_every(10);
  checks.AtLeast("checkpoint.every_steps", checkpoint.every_steps(), 0);
  checks.Require(checkpoint.every_seconds() >= 0, "checkpoint.every_seconds",
                 checkpoint.every_seconds(), " must be at least 0");
  checks.AtLeast("checkpoint.keep", checkpoint.keep(), 1);
  checks.AtLeast("log_every", spec.log_every(), 1);
  checks.Require(!spec.output().empty(), "output", "is required; name a folder for the results");
  CheckPath("output", spec.output(), checks);
}

}  // namespace

std::string ValidJobName(std::string_view text) {
  std::string name;
  bool dropped = false;
  for (const char letter : text) {
    const bool is_separator = letter == '-' || letter == '_' || letter == '.';
    if (!absl::ascii_isalnum(letter) && (!is_separator || name.empty())) {
      dropped = true;
      continue;
    }
    if (dropped && !is_separator && !name.empty() && absl::ascii_isalnum(name.back())) name += '-';
    name += letter;
    dropped = false;
  }
  return name.empty() ? "job" : name.substr(0, kMaxJobNameLength);
}

void ResolvePaths(const std::string& folder, v1::JobSpec& spec) {
  std::error_code error;
  std::filesystem::path start = std::filesystem::absolute(folder.empty() ? "." : folder, error);
  if (error) start = folder;
  if (spec.has_data()) {
    for (std::string& path : *spec.mutable_data()->mutable_train()) ResolvePath(start, path);
    for (v1::Data::Source& source : *spec.mutable_data()->mutable_mix()) {
      for (std::string& path : *source.mutable_train()) ResolvePath(start, path);
    }
    for (std::string& path : *spec.mutable_data()->mutable_validation()) ResolvePath(start, path);
  }
  if (spec.has_model()) ResolvePath(start, *spec.mutable_model()->mutable_initial_weights());
  if (spec.model().has_exported()) {
    v1::Model::Exported& exported = *spec.mutable_model()->mutable_exported();
    ResolvePath(start, *exported.mutable_path());
    ResolvePath(start, *exported.mutable_evaluation_path());
  }
  if (spec.model().has_pretrained()) {
    // A name that is no folder is one on the hub.
    std::string& name = *spec.mutable_model()->mutable_pretrained()->mutable_name();
    if (name.starts_with('.') || std::filesystem::is_directory(start / name, error)) {
      ResolvePath(start, name);
    }
  }
  ResolvePath(start, *spec.mutable_resume_from());
  ResolvePath(start, *spec.mutable_output());
}

std::string SourceOfWeights(const v1::JobSpec& spec) {
  if (!spec.resume_from().empty()) return spec.resume_from();
  const v1::Model& model = spec.model();
  return model.initial_weights().empty() ? model.exported().path() : model.initial_weights();
}

absl::StatusOr<v1::JobSpec> ResolveSpec(v1::JobSpec spec) {
  FieldChecks checks;
  checks.WellFormed(spec);
  CheckName(spec.name(), checks);
  CheckModel(spec.model(), checks);
  checks.Require(spec.loss() != v1::LOSS_UNSPECIFIED, "loss", "is required; use ",
                 Choices(*v1::Loss_descriptor()));
  ResolveData(spec.loss(), *spec.mutable_data(), checks);
  if (!spec.data().mix().empty()) CheckMix(spec, checks);
  if (spec.data().has_private_()) ResolveSites(spec, checks);
  ResolvePartitions(spec, checks);
  ResolveExported(spec, checks);
  if (spec.data().has_images()) ResolveImages(spec, checks);
  CheckLossOptions(spec, checks);
  ResolveValidation(spec, checks);
  ResolveMetrics(spec, checks);
  ResolveSteps(spec, checks);
  ResolveOptimizer(*spec.mutable_optimizer(), checks);
  ResolveStrategy(*spec.mutable_strategy(), checks);
  ResolveOrdering(spec, checks);
  if (spec.has_group()) ResolveGroup(spec, checks);
  ResolveWorkers(*spec.mutable_workers(), checks);
  ResolveAveraging(spec, checks);
  if (!spec.resume_from().empty()) CheckPath("resume_from", spec.resume_from(), checks);
  ResolveOutputs(spec, checks);
  // Last, because the defaults count too.
  const auto bytes = static_cast<int64_t>(spec.ByteSizeLong());
  checks.Require(bytes <= kMaxSpecBytes, "spec", "has ", bytes, " bytes; the limit is ",
                 kMaxSpecBytes);
  MUSTER_RETURN_IF_ERROR(checks.status());
  return spec;
}

}  // namespace muster
