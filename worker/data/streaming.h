#pragma once

#include <cstdint>

namespace muster {

// Which token files are read in ranges as their rows are needed, rather than mapped.
enum class Streaming : uint8_t {
  // Those in an object store, unless they are few and small enough to be copied.
  kLargeSets,
  kNone,
  // Also those on a disk, which lets a test do without a store.
  kAll,
};

}  // namespace muster
