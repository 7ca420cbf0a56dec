#include "server/cli/job_arguments.h"

#include <cstdlib>
#include <filesystem>

#include "common/base/status.h"
#include "common/formats/yaml/job_file.h"
#include "common/python/pretrained.h"
#include "common/spec/job_spec.h"
#include "common/spec/pretrained_spec.h"

namespace muster {
namespace {

// Workers that can read the data beside a job file can read this too.
std::string PreparedFolder(const std::string& job_file) {
  const char* chosen = std::getenv("MUSTER_PREPARED");
  if (chosen != nullptr && *chosen != '\0')
    return std::filesystem::absolute(chosen).lexically_normal();
  return std::filesystem::canonical(std::filesystem::absolute(job_file).parent_path()) /
         ".muster/prepared";
}

}  // namespace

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
  if (spec.model().has_pretrained()) {
    MUSTER_ASSIGN_OR_RETURN(spec, At(arguments.file, ResolvePretrained(spec)));
    MUSTER_ASSIGN_OR_RETURN(const v1::JobSpec prepared,
                            PrepareJob(spec, PreparedFolder(arguments.file)));
    UsePrepared(prepared, spec);
  }
  // Checked here too, so that the message can name the file.
  MUSTER_RETURN_IF_ERROR(At(arguments.file, ResolveSpec(spec)).status());
  return spec;
}

}  // namespace muster
