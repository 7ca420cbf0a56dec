#pragma once

#include <string>

#include <absl/status/status.h>

namespace muster {

// Gives a file on a disk a second name, which must not exist yet. It keeps to the roots, like the
// calls of files.h. An object store refuses it, and so do some file systems.
absl::Status HardLink(const std::string& file, const std::string& name);

}  // namespace muster
