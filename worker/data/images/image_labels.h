#pragma once

#include <string>
#include <vector>

#include "muster/stored/v1/preprocessing.pb.h"
#include "worker/data/images/image_list.h"
#include "worker/data/value_rule.h"

namespace muster {

// Returns the names of the classes in the order of their numbers, or none if the labels are
// numbers.
absl::StatusOr<std::vector<std::string>> FindImageClasses(const ImageList& list,
                                                          const v1::JobSpec& spec);

// Returns the value of each of the list's labels. The error names all classes that `trained` lacks.
absl::StatusOr<std::vector<double>> ReadImageLabels(const ImageList& list, const v1::Data& data,
                                                    const stored::v1::Label& trained,
                                                    const ValueRule& rule);

}  // namespace muster
