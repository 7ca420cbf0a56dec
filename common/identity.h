#pragma once

#include <string_view>

#include "common/status.h"
#include "muster/stored/v1/checkpoint.pb.h"

namespace muster {

// Names the first thing that keeps two holders of a state from being part of one run.
inline absl::Status CheckSameRun(const stored::v1::Identity& a, std::string_view a_name,
                                 const stored::v1::Identity& b, std::string_view b_name) {
  using Identity = stored::v1::Identity;
  for (const auto& [what, part] :
       {std::pair{"data", &Identity::data}, std::pair{"model", &Identity::model},
        std::pair{"optimizer", &Identity::optimizer},
        std::pair{"order of rows", &Identity::order}}) {
    if ((a.*part)() == (b.*part)()) continue;
    // Data comes first because the model's widths follow from it.
    return Refused("the ", what, " differs: ", a_name, " has ", (a.*part)(), ", but ", b_name,
                   " has ", (b.*part)());
  }
  return absl::OkStatus();
}

}  // namespace muster
