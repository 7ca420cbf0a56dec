#include "worker/workload/initial_weights.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include <ATen/ops/empty.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <c10/util/accumulate.h>

#include "common/base/status.h"
#include "common/formats/safetensors.h"
#include "common/formats/weight_shards.h"
#include "common/spec/strategy_kind.h"
#include "worker/base/allocate.h"
#include "worker/model/exported.h"
#include "worker/state/checkpoint/tensor_files.h"

namespace muster {
namespace {

using TensorNames = std::vector<std::string>;

// As in "a, b, c and 4 more".
std::string FirstFew(const TensorNames& names) {
  constexpr size_t kShown = 3;
  if (names.size() <= kShown) return absl::StrJoin(names, ", ");
  return absl::StrCat(absl::StrJoin(names.begin(), names.begin() + kShown, ", "), " and ",
                      names.size() - kShown, " more");
}

absl::StatusOr<std::set<std::string>> NamesInFile(const std::string& path) {
  std::set<std::string> names;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> shards, WeightShards(path));
  for (const std::string& shard : shards) {
    MUSTER_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(shard));
    for (const TensorInfo& tensor : file.tensors()) names.insert(tensor.name);
  }
  return names;
}

// The names under which the file has the tensor: its own if there are any, or else published ones.
TensorNames FindInFile(const GraphTensor& tensor, const PublishedNames& published,
                       const std::set<std::string>& in_file) {
  TensorNames found;
  const auto add_present = [&](const TensorNames& names) {
    for (const std::string& name : names) {
      if (in_file.contains(name) && std::ranges::count(found, name) == 0) found.push_back(name);
    }
  };
  add_present(tensor.names);
  if (!found.empty()) return found;
  for (const std::string& name : tensor.names) {
    const auto aliases = published.aliases.find(name);
    if (aliases != published.aliases.end()) add_present(aliases->second);
  }
  return found;
}

// Where each tensor of a model's state_dict comes from.
struct WeightSources {
  absl::Status Fill(const NamedTensor& tensor) const {
    const std::string& name = tensor.names.front();
    if (const auto found = names_in_file.find(name); found != names_in_file.end()) {
      return file.Fill({.names = found->second, .values = tensor.values});
    }
    MUSTER_ASSIGN_OR_RETURN(const at::Tensor values,
                            At("the model's archive", archive.Read(archive.tensors().at(name))));
    tensor.values.copy_(values);
    return absl::OkStatus();
  }

  TensorFile file;
  Archive archive;
  // By the tensor's first name in the model.
  std::map<std::string, TensorNames> names_in_file;
  TensorNames from_archive;
};

// Such a tensor is a sign of another architecture, or of a name that was not recognized.
absl::Status CheckNoneIsLeftOver(const std::string& path, std::set<std::string> in_file,
                                 const WeightSources& sources, const PublishedNames& published) {
  for (const auto& [tensor, names] : sources.names_in_file) {
    for (const std::string& name : names) in_file.erase(name);
  }
  std::erase_if(in_file, [&](const std::string& name) {
    return std::ranges::any_of(
        published.ignored, [&](const std::string& part) { return absl::StrContains(name, part); });
  });
  if (in_file.empty()) return absl::OkStatus();
  return Invalid(path, ": the model has no place for ",
                 FirstFew(TensorNames(in_file.begin(), in_file.end())),
                 "; build the model from the configuration that belongs to these weights");
}

absl::StatusOr<WeightSources> FindSources(const std::string& path, const Model& model) {
  const Archive& archive = model.archive.value();
  const PublishedNames& published = archive.published().value();
  MUSTER_ASSIGN_OR_RETURN(std::set<std::string> in_file, NamesInFile(path));
  WeightSources sources{.archive = archive};
  MUSTER_ASSIGN_OR_RETURN(sources.file, TensorFile::Open(path));
  TensorNames missing;
  for (const GraphTensor& tensor : model.training.tensors) {
    if (!tensor.in_state_dict) continue;
    const std::string& name = tensor.names.front();
    const TensorNames names = FindInFile(tensor, published, in_file);
    if (names.empty()) {
      (archive.tensors().at(name).absent ? missing : sources.from_archive).push_back(name);
      continue;
    }
    const at::Tensor like =
        at::empty(tensor.shape, at::TensorOptions(at::kMeta).dtype(tensor.type));
    MUSTER_RETURN_IF_ERROR(sources.file.CheckHas({.names = names, .values = like}));
    sources.names_in_file[name] = names;
  }
  if (!missing.empty()) {
    return Invalid(path, ": lacks what the model had on the meta device when it was exported: ",
                   FirstFew(missing),
                   "; name a file that has these, or, if they are new as adapters are, give them "
                   "values on the CPU and export again");
  }
  MUSTER_RETURN_IF_ERROR(CheckNoneIsLeftOver(path, std::move(in_file), sources, published));
  return sources;
}

ReadWeight ReaderOfArchive(const std::string& path, const Archive& archive) {
  return [path, archive](const GraphTensor& tensor) {
    return At("model.exported: " + path, archive.Read(archive.tensors().at(tensor.names.front())));
  };
}

absl::StatusOr<ReadWeight> ReaderOfInitialWeights(const v1::JobSpec& spec, Model& model) {
  if (FilesGoThroughCoordinator(spec)) {
    return Invalid(
        "model.exported: was exported from the meta device, but sites and workers behind the relay "
        "need an archive with its weights; export the model on the CPU");
  }
  const std::string& path = spec.model().initial_weights();
  if (path.empty()) {
    return Invalid("model.initial_weights: is needed, since ", spec.model().exported().path(),
                   " was exported from the meta device; name the safetensors file with the "
                   "model's weights, or the .index.json of its shards");
  }
  MUSTER_ASSIGN_OR_RETURN(WeightSources sources,
                          At("model.initial_weights", FindSources(path, model)));
  if (!sources.from_archive.empty()) {
    model.notices.push_back("model.initial_weights lacks these, which start as in the archive: " +
                            FirstFew(sources.from_archive));
  }
  return [sources = std::move(sources)](const GraphTensor& tensor) -> absl::StatusOr<at::Tensor> {
    const at::Tensor values =
        AllocateZeros(c10::multiply_integers(tensor.shape), tensor.type, at::kCPU)
            .view(tensor.shape);
    MUSTER_RETURN_IF_ERROR(
        At("model.initial_weights", sources.Fill({.names = tensor.names, .values = values})));
    return values;
  };
}

}  // namespace

absl::StatusOr<FillWeight> OpenInitialWeights(const std::string& path, const Model& model) {
  MUSTER_ASSIGN_OR_RETURN(WeightSources sources, FindSources(path, model));
  return [sources = std::move(sources)](const NamedTensor& tensor) { return sources.Fill(tensor); };
}

absl::StatusOr<Model> LoadModelToTrain(const v1::JobSpec& spec) {
  return LoadExportedModel(spec, [&](Model& model) -> absl::StatusOr<ReadWeight> {
    if (IsFromMetaDevice(model)) return ReaderOfInitialWeights(spec, model);
    return ReaderOfArchive(spec.model().exported().path(), model.archive.value());
  });
}

}  // namespace muster
