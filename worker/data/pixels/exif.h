#pragma once

#include <string_view>

namespace muster {

// How to turn a stored image upright: first swap its axes, and then mirror it.
struct Orientation {
  bool operator==(const Orientation&) const = default;

  bool transposes = false;
  bool mirrors_x = false;
  bool mirrors_y = false;
};

// `exif` starts with a TIFF header. If it is damaged or has no orientation, the image is upright.
Orientation ReadOrientation(std::string_view exif);

}  // namespace muster
