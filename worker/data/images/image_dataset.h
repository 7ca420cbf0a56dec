#pragma once

#include <memory>
#include <vector>

#include "worker/data/dataset.h"
#include "worker/data/images/image_list.h"
#include "worker/data/row_list.h"

namespace muster {

struct ImageDatasetParts {
  std::shared_ptr<const ImageList> list;
  // Which of the list's images the rows are.
  RowList rows;
  // The image, and then the label if there is one.
  std::vector<Field> fields;
  // The value of each of the list's labels.
  std::vector<double> labels;
  // With its defaults.
  v1::Images format;
  v1::Augment augment;
  uint64_t seed = 0;
};

// Returns a Dataset that reads and decodes its images as they are needed.
std::unique_ptr<Dataset> MakeImageDataset(ImageDatasetParts parts);

}  // namespace muster
