#include "worker/apply/saved_job.h"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/util/json_util.h>
#include <nlohmann/json.hpp>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/formats/manifest.h"
#include "common/formats/safetensors.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {
namespace {

constexpr int kFormatVersion = 1;
constexpr int64_t kMaxJsonBytes = 1 << 30;
constexpr const char* kDamaged = ": is damaged; restore the file that the job wrote";

absl::Status CheckVersion(const std::string& path, int version) {
  if (version < 1) return Invalid(path, kDamaged);
  if (version <= kFormatVersion) return absl::OkStatus();
  return Invalid(path, ": has format version ", version, ", which needs a later release of Muster");
}

absl::Status Parse(const std::string& path, const std::string& json,
                   google::protobuf::Message& message) {
  const absl::Status status =
      google::protobuf::util::JsonStringToMessage(json, &message, {.ignore_unknown_fields = true});
  return status.ok() ? status : Invalid(path, kDamaged);
}

// Returns the best checkpoint's folder within the output, or nothing.
absl::StatusOr<std::string> ReadSummary(const std::string& output, v1::JobSpec& spec) {
  const std::string path = JoinPath(output, layout::kSummary);
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  if (!facts.exists()) return "";
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxJsonBytes));
  try {
    auto summary = nlohmann::json::parse(text);
    MUSTER_RETURN_IF_ERROR(CheckVersion(path, summary.at("format_version")));
    if (summary.contains("spec")) MUSTER_RETURN_IF_ERROR(Parse(path, summary["spec"].dump(), spec));
    return summary["best"].is_null() ? "" : summary["best"].at("checkpoint").get<std::string>();
  } catch (const nlohmann::json::exception&) {
    return Invalid(path, kDamaged);
  }
}

// Empty if `folder` holds no checkpoint.
std::string NewestCheckpoint(const std::string& folder) {
  const auto names = ListFolder(folder).value_or(std::vector<std::string>());
  for (const std::string& name : names | std::views::reverse) {
    std::string path = JoinPath(folder, name);
    const bool counts =
        CommitStateOf(path).value_or(CommitState::kAbandoned) != CommitState::kAbandoned;
    if (counts && ReadManifest(path).ok()) return path;
  }
  return "";
}

absl::Status ExplainNoModel(const std::string& folder) {
  if (Exists(JoinPath(folder, layout::kSummary))) {
    return Refused(folder, ": has lost its ", layout::kModel, "; copy the job's whole output");
  }
  if (Exists(JoinPath(folder, layout::kMetrics))) {
    const std::string newest = NewestCheckpoint(JoinPath(folder, layout::kCheckpoints));
    return Refused(folder, ": its job has not finished; wait for it or resume it",
                   newest.empty() ? "" : ", or name a checkpoint such as " + newest);
  }
  if (const std::string newest = NewestCheckpoint(folder); !newest.empty()) {
    return Invalid(folder, ": holds checkpoints; name one of them, such as ", newest);
  }
  return Invalid(folder, ": has no ", layout::kModel,
                 "; name the `output` folder of a finished job, such as runs/NAME");
}

absl::Status VerifyCheckpoint(const std::string& folder, bool with_optimizer) {
  MUSTER_ASSIGN_OR_RETURN(stored::v1::Manifest manifest, ReadManifest(folder));
  auto& files = *manifest.mutable_files();
  const auto is_unused = [](const stored::v1::Manifest::File& file) {
    return file.name() == layout::kOptimizerState ||
           layout::IsPieceFileOf(file.name(), layout::kOptimizerState);
  };
  if (!with_optimizer) files.erase(std::ranges::remove_if(files, is_unused).begin(), files.end());
  return VerifyFiles(folder, manifest);
}

// The text reads like "mlp 7-13-3 with cross_entropy".
bool ParseModel(const std::string& text, v1::JobSpec& spec) {
  const std::vector<std::string> words = absl::StrSplit(text, ' ');
  v1::Loss loss{};
  if (words.size() < 4 || !v1::Loss_Parse(absl::AsciiStrToUpper(words.back()), &loss)) return false;
  spec.set_loss(loss);
  v1::Model& model = *spec.mutable_model();
  if (words[0] == "exported") return model.mutable_exported() != nullptr;
  model.Clear();
  if (words[0] != "mlp") return words[0] == "linear";
  v1::Model::Mlp& mlp = *model.mutable_mlp();
  const std::vector<std::string> widths = absl::StrSplit(words[1], '-');
  for (size_t index = 1; index + 1 < widths.size(); ++index) {
    int width = 0;
    if (!absl::SimpleAtoi(widths[index], &width)) return false;
    mlp.add_hidden(width);
  }
  return true;
}

absl::Status ReadModelFiles(const std::string& folder, SavedJob& job) {
  job.weights_path = JoinPath(folder, layout::kModel);
  MUSTER_ASSIGN_OR_RETURN(const auto file, SafetensorsFile::Open(job.weights_path));
  TensorMetadata metadata = file.metadata();
  int version = 0;
  if (absl::SimpleAtoi(metadata["muster_format_version"], &version)) {
    MUSTER_RETURN_IF_ERROR(CheckVersion(job.weights_path, version));
  }
  if (!ParseModel(metadata["model"], job.spec) || !absl::SimpleAtoi(metadata["step"], &job.step)) {
    return Invalid(job.weights_path, ": was not written by a job; name a job's `output` folder, ",
                   "with its files as the job left them");
  }
  const std::string path = JoinPath(folder, layout::kPreprocessing);
  if (!Exists(path)) return Refused(path, ": is missing; copy the job's whole output");
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxJsonBytes));
  MUSTER_RETURN_IF_ERROR(Parse(path, text, job.preprocessing));
  if (const std::string& label = job.preprocessing.label().column(); !label.empty()) {
    job.spec.mutable_data()->set_label(label);
  }
  return CheckVersion(path, job.preprocessing.format_version());
}

absl::Status UseSavedGraphs(const std::string& output, v1::Model::Exported& exported) {
  const std::string graph = JoinPath(output, layout::kGraph);
  // Only summary.json can have given it a path.
  if (exported.path().empty() || !Exists(graph)) {
    return Refused(output, ": an exported model needs the ", layout::kGraph, " and ",
                   layout::kSummary, " of its finished job; let the job finish, ",
                   "and keep its output together");
  }
  exported.set_path(graph);
  const std::string evaluation = JoinPath(output, layout::kEvaluationGraph);
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(evaluation));
  if (facts.exists() || !exported.evaluation_path().empty()) {
    exported.set_evaluation_path(evaluation);
  }
  return absl::OkStatus();
}

// With its links followed.
absl::StatusOr<std::string> FindFolder(const std::string& path) {
  constexpr const char* kHint = "; name a job's `output` folder first, and then the data file";
  MUSTER_ASSIGN_OR_RETURN(std::string folder, AbsolutePath(path));
  std::error_code error;
  if (!IsObjectAddress(folder)) folder = std::filesystem::canonical(folder, error);
  if (error) return Invalid(path, ": ", error.message(), kHint);
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(folder));
  if (facts.is_folder()) return folder;
  return Invalid(path, facts.exists() ? ": is not a folder" : ": does not exist", kHint);
}

}  // namespace

absl::StatusOr<SavedJob> ReadSavedJob(const std::string& path, WeightsChoice choice) {
  MUSTER_ASSIGN_OR_RETURN(const std::filesystem::path given, FindFolder(path));
  bool is_checkpoint =
      layout::IsCheckpointFolder(given.filename().string()) || Exists(given / layout::kManifest);
  const bool is_inside = is_checkpoint && given.parent_path().filename() == layout::kCheckpoints;
  const std::string output = is_inside ? given.parent_path().parent_path() : given;
  const bool has_model = Exists(given / layout::kModel) || Exists(given / layout::kModelIndex);
  if (!is_checkpoint && !has_model) return ExplainNoModel(given);

  SavedJob job;
  std::string folder = given;
  MUSTER_ASSIGN_OR_RETURN(const std::string best_folder, ReadSummary(output, job.spec));
  if (choice.best) {
    if (is_checkpoint)
      return Invalid("--best: ", path, " is one checkpoint; name the job's output");
    folder = JoinPath(output, best_folder);
    if (best_folder.empty() || !IsFolder(folder)) {
      return Refused("--best: ", path, " has no best checkpoint; leave out --best, ",
                     "or train with validation rows and checkpoint.keep_best");
    }
    is_checkpoint = true;
  }
  if (is_checkpoint) MUSTER_RETURN_IF_ERROR(VerifyCheckpoint(folder, choice.ema));
  // A checkpoint of the first release relies on its output for the spec and the graphs.
  const std::string spec_path = JoinPath(folder, layout::kSpec);
  const bool stands_alone = is_checkpoint && Exists(spec_path);
  if (stands_alone) {
    MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadFile(spec_path, kMaxJsonBytes));
    MUSTER_RETURN_IF_ERROR(Parse(spec_path, text, job.spec = {}));
  }
  MUSTER_RETURN_IF_ERROR(ReadModelFiles(folder, job));
  if (job.spec.model().has_exported()) {
    MUSTER_RETURN_IF_ERROR(UseSavedGraphs(stands_alone ? folder : output,
                                          *job.spec.mutable_model()->mutable_exported()));
  }
  if (!choice.ema) return job;
  if (!job.spec.optimizer().has_ema()) {
    return Refused("--ema: ", path, " has no average of the weights; train with optimizer.ema");
  }
  if (is_checkpoint) {
    job.average_path = JoinPath(folder, layout::kOptimizerState);
  } else {
    job.weights_path = JoinPath(folder, layout::kAveragedModel);
  }
  return job;
}

}  // namespace muster
