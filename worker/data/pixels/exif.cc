#include "worker/data/pixels/exif.h"

#include <array>
#include <cstdint>

namespace muster {

Orientation ReadOrientation(std::string_view exif) {
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kLongType = 4;
  constexpr uint64_t kEntryBytes = 12;
  // For the values 1 to 8.
  constexpr std::array<Orientation, 8> kOrientations = {{{false, false, false},
                                                         {false, true, false},
                                                         {false, true, true},
                                                         {false, false, true},
                                                         {true, false, false},
                                                         {true, true, false},
                                                         {true, true, true},
                                                         {true, false, true}}};
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return {};
  // Gives 0 beyond the end.
  const auto number_at = [&](uint64_t offset, uint64_t size) {
    uint64_t number = 0;
    for (uint64_t byte = 0; byte < size && offset + size <= exif.size(); ++byte) {
      const char next = exif[offset + (is_big_endian ? byte : size - 1 - byte)];
      number = (number << 8) | static_cast<uint8_t>(next);
    }
    return number;
  };
  const uint64_t directory = number_at(4, 4);
  for (uint64_t index = 0; index < number_at(directory, 2); ++index) {
    const uint64_t entry = directory + 2 + (index * kEntryBytes);
    if (number_at(entry, 2) != kOrientationTag) continue;
    const uint64_t value = number_at(entry + 8, number_at(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= kOrientations.size() ? kOrientations[value - 1] : Orientation();
  }
  return {};
}

}  // namespace muster
