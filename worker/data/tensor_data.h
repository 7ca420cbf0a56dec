#pragma once

#include <memory>
#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/training_files.h"

namespace muster {

// The files stay mapped, and must not change while a dataset made from them lives.
absl::StatusOr<std::unique_ptr<TrainingFiles>> MapTrainingTensors(const v1::JobSpec& spec);

// All rows of the safetensors files at `paths`, scaled as the training rows were.
absl::StatusOr<std::unique_ptr<Dataset>> LoadTensors(
    std::span<const std::string> paths, v1::Loss loss,
    const stored::v1::Preprocessing& preprocessing);

}  // namespace muster
