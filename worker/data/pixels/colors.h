#pragma once

#include <cstdint>

#include "worker/data/pixels/picture.h"

namespace muster {

// In the order of torchvision's ColorJitter.
enum class ColorChange : uint8_t { kBrightness, kContrast, kSaturation, kHue };

// Does what torchvision's adjust_brightness and its kin do to an image of Pillow's.
void AdjustColors(ColorChange change, double factor, Picture& picture);

}  // namespace muster
