// The folders and s3:// prefixes to which this process keeps. common/storage/files.h admits every
// path here, so its callers need to check one only to refuse it early, or under a field's name.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

enum class FileAccess : uint8_t {
  kRead,
  kWrite,
  // Removing or replacing the name itself, and not what it links to.
  kUnlink,
};

struct Roots {
  // The program's name, which refusals mention.
  std::string program;
  std::vector<std::string> data;
  std::vector<std::string> output;
  bool always_confined = false;
};

// From now on, reads must lie below a data or an output root, and writes below an output root.
// With no root of either kind, everything is admitted, unless `always_confined`.
absl::Status KeepToRoots(const Roots& roots);

// Returns the path to use in place of `path`, which has its links followed if there are roots. A
// refusal is the same whether or not anything is there.
absl::StatusOr<std::string> Admit(const std::string& path, FileAccess access);

// While it lives, a file or folder that the operator or the program has chosen counts as a root.
class RootGrant {
 public:
  RootGrant(const std::string& path, FileAccess access);
  RootGrant(const RootGrant&) = delete;
  RootGrant& operator=(const RootGrant&) = delete;
  ~RootGrant();
};

}  // namespace muster
