#pragma once

#include <string_view>

#include "common/base/status.h"
#include "muster/stored/v1/checkpoint.pb.h"

namespace muster {

// In an exported model's description, what comes before the checksum of its arguments and
// constants.
inline constexpr std::string_view kModelSettings = " and settings ";

// The checkpoints of the first release lack that checksum, and match any.
inline stored::v1::Identity AsPreciseAs(stored::v1::Identity own,
                                        const stored::v1::Identity& saved) {
  constexpr size_t kChecksumDigits = 8;
  const size_t start = own.model().find(kModelSettings);
  if (start != std::string::npos && saved.model().find(kModelSettings) == std::string::npos) {
    own.mutable_model()->erase(start, kModelSettings.size() + kChecksumDigits);
  }
  return own;
}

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
