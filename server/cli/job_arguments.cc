#include "server/cli/job_arguments.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/formats/yaml/job_file.h"
#include "common/formats/yaml/yaml_message.h"
#include "common/python/pretrained.h"
#include "common/spec/job_spec.h"
#include "common/spec/pretrained_spec.h"
#include "common/storage/files.h"
#include "server/cli/sweep.h"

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

// A program has most likely written it, so its lines would tell the user nothing.
absl::StatusOr<v1::JobSpec> ReadStandardInput() {
  std::string text(kMaxYamlBytes + 1, '\0');
  text.resize(std::cin.read(text.data(), std::ssize(text)).gcount());
  if (std::ssize(text) > kMaxYamlBytes)
    return Invalid("the job has more than ", kMaxYamlBytes, " bytes");
  MUSTER_ASSIGN_OR_RETURN(const YamlNode root, ParseYaml(text, LineNumbers::kOmitted));
  if (root.kind != YamlNode::Kind::kMap) return Invalid("standard input holds no job");
  v1::JobSpec spec;
  MUSTER_RETURN_IF_ERROR(ReadMessage(root, "", spec));
  if (spec.name().empty()) spec.set_name(ValidJobName(""));
  return spec;
}

template <typename Result>
Result InFile(const std::string& file, Result result) {
  return file == kStandardInput ? result : At(file, std::move(result));
}

// Makes its paths absolute, prepares a pretrained model, and checks the fields.
absl::Status Complete(const std::string& file, v1::JobSpec& spec) {
  ResolvePaths(std::filesystem::current_path(), spec);
  if (spec.model().has_pretrained()) {
    MUSTER_ASSIGN_OR_RETURN(spec, InFile(file, ResolvePretrained(spec)));
    MUSTER_ASSIGN_OR_RETURN(const v1::JobSpec prepared, PrepareJob(spec, PreparedFolder(file)));
    UsePrepared(prepared, spec);
  }
  // Checked here too, so that the message can name the file.
  return InFile(file, ResolveSpec(spec)).status();
}

// The numbers have equal widths, so that the names sort.
std::string NumberedName(const std::string& name, size_t number, size_t count) {
  const std::string suffix = absl::StrFormat("-%0*d", absl::StrCat(count).size(), number);
  return name.substr(0, kMaxJobNameLength - suffix.size()) + suffix;
}

}  // namespace

absl::StatusOr<v1::JobSpec> ReadJob(const JobArguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<SweptJob> jobs, ReadSweep(arguments, {}, kDefaultRuns));
  return jobs.front().spec;
}

absl::StatusOr<std::vector<SweptJob>> ReadSweep(const JobArguments& arguments,
                                                const std::vector<std::string>& sweeps,
                                                const std::string& runs) {
  MUSTER_ASSIGN_OR_RETURN(const auto combinations, At("--sweep", ExpandSweeps(sweeps)));
  MUSTER_ASSIGN_OR_RETURN(v1::JobSpec spec, arguments.file == kStandardInput
                                                ? ReadStandardInput()
                                                : ReadJobFile(arguments.file));
  for (const std::string& setting : arguments.settings) {
    MUSTER_RETURN_IF_ERROR(At("--set", ApplySetting(setting, spec)).status());
  }
  if (!arguments.output.empty()) spec.set_output(arguments.output);
  if (!arguments.resume_from.empty()) spec.set_resume_from(arguments.resume_from);
  if (arguments.overwrite) spec.set_overwrite(true);
  if (spec.output().empty()) spec.set_output(JoinPath(runs, spec.name()));

  std::vector<SweptJob> jobs;
  for (const std::vector<std::string>& settings : combinations) {
    v1::JobSpec& own = jobs.emplace_back(SweptJob{spec, settings}).spec;
    for (const std::string& setting : settings)
      MUSTER_RETURN_IF_ERROR(At("--sweep", ApplySetting(setting, own)).status());
    if (settings.empty()) continue;
    own.set_name(NumberedName(spec.name(), jobs.size(), combinations.size()));
    own.set_output(JoinPath(WithoutLastSlashes(spec.output()), own.name()));
  }
  for (SweptJob& job : jobs) {
    const absl::Status status = Complete(arguments.file, job.spec);
    MUSTER_RETURN_IF_ERROR(sweeps.empty() ? status
                                          : At("with " + absl::StrJoin(job.settings, " "), status));
  }
  return jobs;
}

}  // namespace muster
