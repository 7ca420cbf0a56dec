#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/training_files.h"

namespace muster {

absl::StatusOr<std::unique_ptr<TrainingFiles>> ReadTrainingTables(
    const v1::JobSpec& spec, std::vector<std::string>& notices);

// All rows of the labelled tables at `paths`, encoded as the training rows were.
absl::StatusOr<std::unique_ptr<Dataset>> LoadTables(std::span<const std::string> paths,
                                                    const v1::JobSpec& spec,
                                                    const stored::v1::Preprocessing& preprocessing,
                                                    std::vector<std::string>& notices);

}  // namespace muster
