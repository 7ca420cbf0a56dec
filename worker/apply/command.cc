#include "worker/apply/command.h"

#include <filesystem>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/formats/yaml/job_file.h"
#include "common/machine/process.h"
#include "common/observe/logging.h"
#include "common/python/pretrained.h"
#include "common/python/temporary_folder.h"
#include "common/spec/job_spec.h"
#include "common/storage/files.h"
#include "worker/apply/apply.h"
#include "worker/apply/output_file.h"
#include "worker/apply/scores.h"
#include "worker/apply/weights_flags.h"
#include "worker/base/catch_errors.h"
#include "worker/data/file_format.h"

namespace muster {
namespace {

constexpr const char* kProgram = "muster";

struct Options {
  bool predicts = false;
  std::string folder;
  WeightsChoice weights;
  std::vector<std::string> settings;
  Application application{.device = "auto:0"};
  bool json = false;
  std::string output;
  bool overwrite = false;
};

void AddOptions(CLI::App& app, Options& options) {
  Application& application = options.application;
  app.add_option("output_dir", options.folder, "A finished job's output, or a checkpoint")
      ->type_name("DIR")
      ->required();
  app.add_option("file", application.data_path, "Rows of the kind that the job trained on")
      ->type_name("FILE")
      ->required();
  AddWeightsFlags(app, options.weights);
  app.add_option("--device,--devices", application.device,
                 "cpu or cuda:N; by default the first GPU, or else the cores");
  app.add_option("--threads", application.threads, "On the CPU; by default one for each core")
      ->check(CLI::Range(1, 1024));
  app.add_option("--batch-size", application.batch_size,
                 "Rows in one pass; by default as many as the job could fit")
      ->check(CLI::Range(1, 1 << 30));
  app.add_option(
         "--set", options.settings,
         "Changes metrics, data.images.max_damaged, or how to read CSV, as in data.csv.decimal=,")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  if (!options.predicts) {
    app.add_flag("--json", options.json, "Print the result as JSON");
    return;
  }
  app.add_option("--output", options.output,
                 "A .csv file, or .safetensors for the raw outputs; by default standard output")
      ->type_name("FILE");
  app.add_flag("--overwrite", options.overwrite, "Replace that file if it exists");
}

absl::Status ApplySettings(const std::vector<std::string>& settings, v1::JobSpec& spec) {
  for (const std::string& setting : settings) {
    MUSTER_ASSIGN_OR_RETURN(const std::string field, ApplySetting(setting, spec));
    if (field == "data.csv" || field.starts_with("data.csv.") || field == "metrics" ||
        field == "data.images.column" || field == "data.images.max_damaged") {
      continue;
    }
    return Invalid(field, ": was fixed by the job; only data.csv can change, and metrics, ",
                   "data.images.column and data.images.max_damaged");
  }
  // The saved spec may be partial, so a stand-in job takes the options through a job's checks.
  v1::JobSpec stand_in;
  stand_in.set_name("job");
  stand_in.set_output("/output");
  stand_in.set_loss(v1::MSE);
  stand_in.mutable_model()->mutable_linear();
  stand_in.mutable_data()->add_train("/rows.csv");
  stand_in.mutable_data()->set_label("y");
  *stand_in.mutable_data()->mutable_csv() = spec.data().csv();
  MUSTER_ASSIGN_OR_RETURN(stand_in, ResolveSpec(stand_in));
  *spec.mutable_data()->mutable_csv() = stand_in.data().csv();
  return absl::OkStatus();
}

absl::Status CheckOutput(const Options& options) {
  const std::string& path = options.output;
  if (path.empty()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  if (!absl::EndsWithIgnoreCase(path, ".csv") && !absl::EndsWithIgnoreCase(path, ".safetensors")) {
    return Invalid(path, " must end in .csv or .safetensors");
  }
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(absolute));
  if (!facts.exists()) return absl::OkStatus();
  if (facts.kind != FileFacts::kFile) return Refused(path, " is not a file");
  std::error_code ignored;
  for (const auto& input : {options.application.data_path, options.application.job.weights_path}) {
    if (path != input && !std::filesystem::equivalent(path, input, ignored)) continue;
    return Refused(path, " is what the predictions are made from; name another file");
  }
  if (options.overwrite) return absl::OkStatus();
  return Refused(path, " exists; replace it with --overwrite");
}

absl::Status Run(Options& options) {
  Application& application = options.application;
  MUSTER_ASSIGN_OR_RETURN(application.job, ReadSavedJob(options.folder, options.weights));
  MUSTER_RETURN_IF_ERROR(At("--set", ApplySettings(options.settings, application.job.spec)));
  MUSTER_ASSIGN_OR_RETURN(application.data_path, AbsolutePath(application.data_path));
  MUSTER_RETURN_IF_ERROR(At("--output", CheckOutput(options)));
  std::optional<TemporaryFolder> tokens;
  const v1::JobSpec& spec = application.job.spec;
  if (spec.model().exported().has_prepared_from() && !application.job.preprocessing.has_images() &&
      FormatOf(application.data_path) != FileFormat::kSafetensors) {
    const std::string text =
        std::exchange(application.data_path, tokens.emplace().File("rows.safetensors"));
    MUSTER_RETURN_IF_ERROR(TokenizeFile(spec, text, application.data_path, !options.predicts));
  }
  if (options.predicts) return Predict(application, options.output);
  MUSTER_ASSIGN_OR_RETURN(const v1::Validation result, Evaluate(application));
  OutputFile output;
  MUSTER_RETURN_IF_ERROR(output.Write(options.json ? ScoresAsJson(result) : ScoresAsText(result)));
  return output.Finish();
}

}  // namespace

int RunApplyCommand(int argc, char** argv) {
  Options options{.predicts = std::string_view(argv[0]) == "predict"};
  CLI::App app(options.predicts ? "Writes a finished job's prediction for each row of a file."
                                : "Scores a finished job's model on a file with labels.",
               absl::StrCat(kProgram, " ", argv[0]));
  AddOptions(app, options);
  CLI11_PARSE(app, argc, argv);
  StartLogging({.warnings_only = true});
  // In a ruined CUDA context, LibTorch throws even from destructors.
  static const std::terminate_handler usual = std::set_terminate([] {
    if (const absl::Status fault = CheckDevice(); !fault.ok())
      std::_Exit(ExitStatus(kProgram, fault));
    usual();
  });
  const absl::Status status = CatchErrors([&] { return Run(options); });
  absl::Status cause = CheckDevice();
  cause.Update(status);
  return ExitStatus(kProgram, cause);
}

}  // namespace muster
