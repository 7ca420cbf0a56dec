// parse PARSER FILE: for each line of standard input, reads FILE as the programs do and prints
// whether it was accepted. Either answer is right; a crash, an exception or a hang is a bug.
#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <absl/crc/crc32c.h>
#include <absl/log/absl_check.h>
#include <absl/strings/str_split.h>
#include <arrow/buffer.h>
#include <google/protobuf/util/json_util.h>

#include "common/base/status.h"
#include "common/formats/manifest.h"
#include "common/formats/safetensors.h"
#include "common/machine/process.h"
#include "common/net/proxy.h"
#include "common/storage/files.h"
#include "worker/data/images/tar.h"
#include "worker/data/pixels/transform.h"
#include "worker/model/archive/program.h"
#include "worker/model/archive/zip_checksums.h"
#include "worker/model/graph/evaluation_mode.h"
#include "worker/model/graph/layers.h"
#include "worker/model/graph/needs.h"
#include "worker/model/graph/roles.h"

namespace muster {
namespace {

constexpr int64_t kMaxBytes = 1 << 30;

// The file holds an archive's weight index, constant index and program, with a zero byte between.
absl::Status ParseGraph(const std::string& path) {
  const std::vector<std::string> parts = absl::StrSplit(ReadFile(path, kMaxBytes).value(), '\0');
  if (parts.size() != 3) return Invalid("does not have three parts");
  StoredTensors tensors;
  MUSTER_RETURN_IF_ERROR(ReadTensorIndex(parts[0], "weights/", tensors));
  MUSTER_RETURN_IF_ERROR(ReadTensorIndex(parts[1], "constants/", tensors));
  MUSTER_ASSIGN_OR_RETURN(Graph graph, ReadProgram(parts[2], tensors));
  MUSTER_RETURN_IF_ERROR(AssignRoles(graph).status());
  CutIntoLayers(graph);
  std::ignore = ExportedForEvaluation(graph);
  MUSTER_RETURN_IF_ERROR(RowsOf(graph).status());
  const absl::Status as_loss = NeedsOf(graph, /*returns_loss=*/true).status();
  const absl::Status as_logits = NeedsOf(graph, /*returns_loss=*/false).status();
  SwitchToEvaluation(graph);
  return as_loss.ok() ? as_loss : as_logits;
}

absl::Status ParseSafetensors(const std::string& path) {
  for (const auto open : {SafetensorsFile::Open, SafetensorsFile::Map}) {
    MUSTER_ASSIGN_OR_RETURN(const SafetensorsFile file, open(path));
    for (const TensorInfo& tensor : file.tensors()) {
      // A header that is accepted promises every byte.
      std::ignore = absl::ComputeCrc32c(std::string_view(*file.Read(tensor).value()));
      ABSL_CHECK_OK(file.Find(tensor.name));
    }
  }
  return absl::OkStatus();
}

absl::Status ParseManifest(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  if (const auto intact = ReadManifest(folder); intact.ok()) return VerifyFiles(folder, *intact);
  // The checksum stops nearly every mutation, so give this one a right checksum.
  stored::v1::Manifest manifest;
  MUSTER_RETURN_IF_ERROR(
      google::protobuf::util::JsonStringToMessage(ReadFile(path, kMaxBytes).value(), &manifest));
  ABSL_CHECK_OK(WriteManifest(folder, manifest));
  MUSTER_ASSIGN_OR_RETURN(manifest, ReadManifest(folder));
  return VerifyFiles(folder, manifest);
}

absl::Status ParseZip(const std::string& path) {
  return ZipChecksums::Read(*OpenFile(path).value()).status();
}

absl::Status ParseGuard(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(
      const ShapeGuard guard,
      ShapeGuard::Parse(ReadFile(path, kMaxBytes).value(), std::vector<std::string>{"x", "a_0"}));
  guard.Check(std::vector<std::vector<int64_t>>{{4, 19, 6}, {0}}).IgnoreError();
  return absl::OkStatus();
}

// The first line is HTTPS_PROXY, and the rest NO_PROXY.
absl::Status ParseProxy(const std::string& path) {
  const std::string text = ReadFile(path, kMaxBytes).value();
  const size_t end = std::min(text.find('\n'), text.size());
  setenv("https_proxy", text.substr(0, end).c_str(), 1);
  setenv("no_proxy", text.substr(end).c_str(), 1);
  ProxyFor({"fd00::1", 1}).IgnoreError();
  return ProxyFor({"10.1.2.3", 1}).status();
}

absl::Status ParseTar(const std::string& path) {
  const std::string bytes = ReadFile(path, kMaxBytes).value();
  const auto check = [&](int64_t offset, int64_t size) {
    ABSL_CHECK(offset >= 0 && size >= 0 && offset + size <= std::ssize(bytes));
    return absl::OkStatus();
  };
  const auto read = [&](int64_t offset, int64_t size) -> absl::StatusOr<std::string> {
    MUSTER_RETURN_IF_ERROR(check(offset, size));
    return bytes.substr(offset, size);
  };
  return VisitTar(std::ssize(bytes), read,
                  [&](const TarMember& member) { return check(member.offset, member.size); });
}

absl::Status ParseImage(const std::string& path) {
  const std::string bytes = ReadFile(path, kMaxBytes).value();
  v1::Images format;
  ABSL_CHECK_OK(google::protobuf::util::JsonStringToMessage(
      R"({"size": 7, "resize": 9, "mean": [0, 0, 0], "interpolation": "BICUBIC", "augment":
          {"random_crop": {"padding": 9}, "flip": true, "color_jitter": {"hue": 0.5}}})",
      &format));
  std::vector<uint8_t> pixels(size_t{3} * 7 * 7);
  const Random random(RandomUse::kAugmentation,
                      {static_cast<uint32_t>(absl::ComputeCrc32c(bytes))});
  MUSTER_RETURN_IF_ERROR(TransformImage(bytes, format, format.augment(), random, pixels.data()));
  return CheckImage(bytes);
}

int Main(int argc, char** argv) {
  const std::map<std::string, absl::Status (*)(const std::string&)> parsers = {
      {"graph", ParseGraph},       {"guard", ParseGuard},
      {"proxy", ParseProxy},       {"safetensors", ParseSafetensors},
      {"manifest", ParseManifest}, {"zip", ParseZip},
      {"tar", ParseTar},           {"image", ParseImage}};
  ABSL_CHECK_EQ(argc, 3);
  for (std::string line; std::getline(std::cin, line);) {
    const absl::Status status = parsers.at(argv[1])(argv[2]);
    std::cout << (status.ok() ? "accepted" : "refused") << "\n" << std::flush;
  }
  return 0;
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) { return muster::RunMain(muster::Main, argc, argv); }
