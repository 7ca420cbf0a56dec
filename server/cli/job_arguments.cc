#include "server/cli/job_arguments.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "common/base/status.h"
#include "common/formats/yaml/job_file.h"
#include "common/formats/yaml/yaml_message.h"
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

}  // namespace

absl::StatusOr<v1::JobSpec> ReadJob(const JobArguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(v1::JobSpec spec, arguments.file == kStandardInput
                                                ? ReadStandardInput()
                                                : ReadJobFile(arguments.file));
  for (const std::string& setting : arguments.settings) {
    MUSTER_RETURN_IF_ERROR(At("--set", ApplySetting(setting, spec)).status());
  }
  if (!arguments.output.empty()) spec.set_output(arguments.output);
  if (!arguments.resume_from.empty()) spec.set_resume_from(arguments.resume_from);
  if (arguments.overwrite) spec.set_overwrite(true);
  if (spec.output().empty()) spec.set_output("runs/" + spec.name());
  ResolvePaths(std::filesystem::current_path(), spec);
  if (spec.model().has_pretrained()) {
    MUSTER_ASSIGN_OR_RETURN(spec, InFile(arguments.file, ResolvePretrained(spec)));
    MUSTER_ASSIGN_OR_RETURN(const v1::JobSpec prepared,
                            PrepareJob(spec, PreparedFolder(arguments.file)));
    UsePrepared(prepared, spec);
  }
  // Checked here too, so that the message can name the file.
  MUSTER_RETURN_IF_ERROR(InFile(arguments.file, ResolveSpec(spec)).status());
  return spec;
}

}  // namespace muster
