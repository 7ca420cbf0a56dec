// The version of all that daemons send each other: plans and reports, and the sizes, order and
// contents of the messages between workers. Raise it with any change to those.
#pragma once

#include <string>

#include <absl/strings/str_cat.h>

namespace muster {

inline constexpr int kProtocolVersion = 4;

// What both sides say when they differ. A daemon that states no version has version 0.
inline std::string VersionMismatch(int of_worker, int of_coordinator) {
  return absl::StrCat("the worker speaks protocol version ", of_worker, " and the coordinator ",
                      of_coordinator, ", so it gets no job; upgrade the ",
                      of_worker < of_coordinator ? "worker" : "coordinator");
}

}  // namespace muster
