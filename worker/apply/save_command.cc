#include "worker/apply/save_command.h"

#include <filesystem>
#include <iostream>
#include <string>

#include <CLI/CLI.hpp>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/base/text.h"
#include "common/machine/process.h"
#include "common/observe/logging.h"
#include "common/python/pretrained.h"
#include "worker/apply/saved_job.h"
#include "worker/apply/weights_flags.h"

namespace muster {
namespace {

struct SaveOptions {
  std::string output;
  std::string folder;
  WeightsChoice weights;
  bool merge = false;
};

absl::Status SaveFolder(const SaveOptions& options) {
  for (const std::string& path : {options.output, options.folder}) {
    if (IsUrl(path)) return Invalid(path, ": is not on this machine; work with a local copy");
  }
  MUSTER_ASSIGN_OR_RETURN(const SavedJob job, ReadSavedJob(options.output, options.weights));
  if (!job.spec.model().exported().has_prepared_from()) {
    return Refused(options.output, ": its job had no model.pretrained; load the weights into your ",
                   "module with muster.load, and save that");
  }
  MUSTER_ASSIGN_OR_RETURN(
      const std::string saved,
      SavePretrained(job.spec, job.weights_path, job.average_path, job.preprocessing.images(),
                     std::filesystem::absolute(options.folder), options.merge));
  std::cout << "saved " << saved << " of step " << job.step
            << (job.preprocessing.has_images() ? " and the image processor in "
                                               : " and the tokenizer in ")
            << Printable(options.folder) << "\n";
  return absl::OkStatus();
}

}  // namespace

int RunSaveCommand(int argc, char** argv) {
  SaveOptions options;
  CLI::App app("Writes the result of a job with model.pretrained for from_pretrained.",
               "muster save");
  app.add_option("output_dir", options.output, "A finished job's output, or a checkpoint")
      ->type_name("DIR")
      ->required();
  app.add_option("folder", options.folder, "A new or an empty folder")
      ->type_name("DIR")
      ->required();
  app.add_flag("--merge", options.merge, "Write the whole model, with the adapter merged into it");
  AddWeightsFlags(app, options.weights);
  CLI11_PARSE(app, argc, argv);
  StartLogging({.warnings_only = true});
  return ExitStatus("muster", SaveFolder(options));
}

}  // namespace muster
