// Appending where a file can only be replaced whole.
//
// A small file is rewritten. A larger one goes on in pieces, PATH.tail/OFFSET, each of which starts
// where the last ends. New bytes are merged into the last pieces, and at times into the file, so
// that each piece is under a quarter of the one before. There are thus O(log n) pieces, a byte is
// rewritten O(log n) times, and the file always holds the first three quarters. One write makes an
// append count, so a crash leaves all of it or none. One writer at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <absl/status/status.h>
#include <absl/strings/str_format.h>

#include "common/storage/store.h"

namespace muster {

// Rewriting less than this takes little longer than any request.
inline constexpr int64_t kLeastBytesWithTail = 256 << 10;

inline std::string TailOf(const std::string& path) { return path + ".tail"; }
// The piece that starts at this offset of the whole.
inline std::string PieceOfTail(const std::string& path, int64_t offset) {
  return absl::StrFormat("%s/%015d", TailOf(path), offset);
}

absl::Status AppendWithTail(Store& store, const std::string& path, std::string_view content);
// Merges the tail into the file, and removes it.
absl::Status FoldTail(Store& store, const std::string& path);

}  // namespace muster
