#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/status.h>

#include "common/storage/files.h"

namespace muster {

// Remembers the versions of some files, to tell afterwards whether they changed while being read.
class FileVersions {
 public:
  // Stops at a file that cannot be examined, since its reader will say what is wrong with it.
  explicit FileVersions(std::span<const std::string> paths);

  // The error names the first file that has changed since.
  absl::Status CheckUnchanged() const;
  // The path of the file that was modified last; empty if there is none.
  std::string Newest() const;

 private:
  std::vector<std::pair<std::string, FileVersion>> versions_;
};

}  // namespace muster
