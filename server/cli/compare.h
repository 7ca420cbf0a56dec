// Jobs side by side: their best validations, and the settings in which they differ.
#pragma once

#include <string>
#include <vector>

#include "muster/v1/job.pb.h"

namespace muster {

// Both have the best job first. If the jobs choose their bests by different metrics, the loss
// decides.
std::string ComparisonTable(std::vector<v1::Job> jobs);
std::string ComparisonJson(std::vector<v1::Job> jobs);

}  // namespace muster
