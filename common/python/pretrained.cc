#include "common/python/pretrained.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include <absl/strings/match.h>
#include <google/protobuf/util/json_util.h>
#include <nlohmann/json.hpp>

#include "common/base/status.h"
#include "common/python/temporary_folder.h"

namespace muster {
namespace {

using nlohmann::json;

// An installation has the package beside its programs. Otherwise Python must find it by itself.
constexpr const char* kStarter = R"(
import importlib.util, json, runpy, sys
sys.path[:1] = [sys.argv.pop(1)]
names = ("torch", "safetensors", "transformers", "tokenizers", "peft", "pyarrow", "muster")
if missing := [name for name in names if importlib.util.find_spec(name) is None]:
    wanted = " ".join(missing).replace("muster", "MUSTER_SOURCE/python")
    error = f"model.pretrained: needs more packages; run `{sys.executable} -m pip install {wanted}`"
    with open(sys.argv[3], "w") as reply:
        json.dump({"error": error + ", or name another Python in MUSTER_PYTHON"}, reply)
else:
    runpy.run_module("muster._pretrained", run_name="__main__")
)";

std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

absl::Status RunPython(std::vector<std::string> arguments) {
  const std::filesystem::path root =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const char* chosen = std::getenv("MUSTER_PYTHON");
  const std::string python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  arguments.insert(arguments.begin(), {python, "-c", kStarter, root / "share/muster/python"});
  // Python has an OpenSSL of its own, which must not get the settings of the bundled one.
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (absl::StrContains(*entry, "=" + (root / "lib/muster/ssl/").string())) continue;
    environment.emplace_back(*entry);
  }
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, python.c_str(), nullptr, nullptr, Pointers(arguments).data(),
                                 Pointers(environment).data());
  if (error != 0) {
    return Refused("model.pretrained: cannot start ", python, " (", std::strerror(error),
                   "); install Python with torch, transformers, peft and pyarrow, or name such a "
                   "Python in MUSTER_PYTHON");
  }
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return absl::OkStatus();
  return Refused("model.pretrained: ", python,
                 WIFSIGNALED(status) ? " was killed, perhaps for want of memory" : " failed");
}

absl::StatusOr<json> CallPackage(const std::string& command, const v1::JobSpec& spec,
                                 json request) {
  std::string text;
  MUSTER_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(
      spec, &text, {.preserve_proto_field_names = true}));
  request["spec"] = json::parse(text);
  const TemporaryFolder folder;
  std::ofstream(folder.File("request")) << request;
  MUSTER_RETURN_IF_ERROR(RunPython({command, folder.File("request"), folder.File("reply")}));
  json reply =
      json::parse(std::ifstream(folder.File("reply")), nullptr, /*allow_exceptions=*/false);
  if (!reply.is_object())
    return Refused("model.pretrained: Python gave no answer; check MUSTER_PYTHON");
  if (reply.contains("error")) return Invalid(reply["error"].get<std::string>());
  return reply;
}

}  // namespace

absl::StatusOr<v1::JobSpec> PrepareJob(const v1::JobSpec& spec, const std::string& folder) {
  // It lists the classes of images, as it will when it trains.
  const std::string worker =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("muster-worker");
  MUSTER_ASSIGN_OR_RETURN(const json reply,
                          CallPackage("prepare", spec, {{"folder", folder}, {"worker", worker}}));
  v1::JobSpec prepared;
  MUSTER_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(reply.dump(), &prepared));
  return prepared;
}

absl::Status TokenizeFile(const v1::JobSpec& spec, const std::string& file, const std::string& rows,
                          bool labelled) {
  return CallPackage("encode", spec, {{"file", file}, {"rows", rows}, {"labelled", labelled}})
      .status();
}

absl::StatusOr<std::string> SavePretrained(const v1::JobSpec& spec, const std::string& weights,
                                           const std::string& average, const v1::Images& images,
                                           const std::string& folder, bool merge) {
  v1::JobSpec as_trained = spec;
  *as_trained.mutable_data()->mutable_images() = images;
  MUSTER_ASSIGN_OR_RETURN(
      const json reply,
      CallPackage(
          "save", as_trained,
          {{"weights", weights}, {"average", average}, {"folder", folder}, {"merge", merge}}));
  return reply.value("saved", "");
}

}  // namespace muster
