#include "worker/apply/classes_command.h"

#include <iostream>

#include <google/protobuf/util/json_util.h>
#include <nlohmann/json.hpp>

#include "common/base/status.h"
#include "common/machine/process.h"
#include "common/observe/logging.h"
#include "worker/data/loader/job_data.h"

namespace muster {
namespace {

absl::Status PrintClasses() {
  const std::string text(std::istreambuf_iterator<char>(std::cin), {});
  v1::JobSpec spec;
  MUSTER_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(text, &spec));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> classes, ListImageClasses(spec));
  std::cout << nlohmann::json(classes) << "\n";
  return absl::OkStatus();
}

}  // namespace

int RunClassesCommand() {
  StartLogging({.warnings_only = true});
  return ExitStatus("muster", PrintClasses());
}

}  // namespace muster
