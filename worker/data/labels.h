// The rules for numeric labels, which tables and tensors share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/status.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

std::string_view HowToRenumber(bool is_table);
// With all its digits, since 1.0000001 is wrong where 1 is right.
std::string LabelText(double label);

// Whether `loss` can take the finite `label`. The error leaves the place to the caller.
absl::Status CheckLabel(double label, v1::Loss loss, int64_t classes, bool is_table);

// Finds the number of classes for cross_entropy from the labels of the training files.
class ClassCounter {
 public:
  ClassCounter(const v1::Data& data, bool is_table)
      : stated_(data.classes()), is_table_(is_table) {}

  // The error leaves the place to the caller.
  absl::Status Add(double label);
  // Adds a notice if the count was inferred and some classes have no row.
  int32_t Count(std::vector<std::string>& notices) const;

 private:
  int32_t stated_;
  bool is_table_;
  std::vector<bool> seen_;
};

}  // namespace muster
