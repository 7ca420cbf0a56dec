#include "server/cli/job_arguments.h"

#include <filesystem>

#include "common/base/status.h"
#include "common/formats/yaml/job_file.h"
#include "common/spec/job_spec.h"

namespace muster {

absl::StatusOr<v1::JobSpec> ReadJob(const JobArguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(v1::JobSpec spec, ReadJobFile(arguments.file));
  for (const std::string& setting : arguments.settings) {
    MUSTER_RETURN_IF_ERROR(At("--set", ApplySetting(setting, spec)).status());
  }
  if (!arguments.output.empty()) spec.set_output(arguments.output);
  if (!arguments.resume_from.empty()) spec.set_resume_from(arguments.resume_from);
  if (arguments.overwrite) spec.set_overwrite(true);
  if (spec.output().empty()) spec.set_output("runs/" + spec.name());
  ResolvePaths(std::filesystem::current_path(), spec);
  // Checked here too, so that the message can name the file.
  MUSTER_RETURN_IF_ERROR(At(arguments.file, ResolveSpec(spec)).status());
  return spec;
}

}  // namespace muster
