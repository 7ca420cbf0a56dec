#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace muster {

struct TarMember {
  std::string name;
  // Of its contents in the archive.
  int64_t offset = 0;
  int64_t size = 0;
  // It stands for another file, and has no contents.
  bool is_link = false;
};

// Returns exactly these bytes of an archive.
using ReadBytes = absl::FunctionRef<absl::StatusOr<std::string>(int64_t offset, int64_t size)>;

// Visits the files of a ustar, pax or GNU archive of `size` bytes, and reads only their headers.
// Its own errors leave the archive's name to the caller.
absl::Status VisitTar(int64_t size, ReadBytes read,
                      absl::FunctionRef<absl::Status(const TarMember&)> visit);

}  // namespace muster
