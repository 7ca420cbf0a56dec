#pragma once

#include <string>

#include "muster/v1/job.pb.h"

// What `muster eval` prints.
namespace muster {

// With the names of summary.json's `validation`.
std::string ScoresAsJson(const v1::Validation& result);

std::string ScoresAsText(const v1::Validation& result);

}  // namespace muster
