// TFRecord, the framing of an event file: each record's length and its bytes, both with a checksum.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace muster {

std::string FrameRecord(std::string_view record);

// Takes the first record off `bytes`. Unset, and takes nothing, if that is torn or damaged.
std::optional<std::string_view> TakeRecord(std::string_view& bytes);

}  // namespace muster
