#pragma once

#include <cstdint>
#include <string>

#include <absl/time/time.h>

namespace muster {

struct FileFacts {
  enum Kind : uint8_t { kMissing, kFile, kFolder, kOther };

  bool exists() const { return kind != kMissing; }
  bool is_folder() const { return kind == kFolder; }

  Kind kind = kMissing;
  int64_t size = 0;
  // By the clock of whoever keeps the file.
  absl::Time modified;
};

struct FileVersion {
  // Changes whenever the file is written to or replaced.
  std::string tag;
  absl::Time modified;
};

}  // namespace muster
