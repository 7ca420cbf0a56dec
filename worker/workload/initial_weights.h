// The weights of a model that was exported from the meta device, whose archive lacks some or all.
#pragma once

#include <functional>
#include <string>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/model/model.h"
#include "worker/state/snapshot.h"

namespace muster {

// Reads one tensor of the model's state_dict into `values`, which has its shape.
using FillWeight = std::function<absl::Status(const NamedTensor&)>;

inline bool IsFromMetaDevice(const Model& model) {
  return model.archive && model.archive->published();
}

// For a model from the meta device. Each tensor comes from the file or index at `path`, under its
// own or its published name, or else from the archive. Refuses a file that lacks a tensor which the
// archive lacks too, or that has one for which the model has no place. The result keeps the files
// open, and does not refer to `model`.
absl::StatusOr<FillWeight> OpenInitialWeights(const std::string& path, const Model& model);

// Loads the job's exported model. If that is from the meta device, the job must have
// `model.initial_weights`, and the model's trials read from there, one tensor at a time.
absl::StatusOr<Model> LoadModelToTrain(const v1::JobSpec& spec);

}  // namespace muster
