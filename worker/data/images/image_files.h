#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/data/data_files.h"

namespace muster {

// Whether the request's files are images, or tables or archives of them.
bool HoldsImages(const DataRequest& request);

// Lists the images. It decodes them only if the job allows damaged ones, which it then leaves out.
absl::StatusOr<std::unique_ptr<DataFiles>> OpenImages(const DataRequest& request, Notices& notices);

// Returns a name for each class that a job on these training files will have.
absl::StatusOr<std::vector<std::string>> NameImageClasses(const DataRequest& request);

}  // namespace muster
