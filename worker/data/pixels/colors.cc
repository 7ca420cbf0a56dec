#include "worker/data/pixels/colors.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace muster {
namespace {

// Moves `value` away from `gray`, or towards it with a factor below 1.
uint8_t Stretch(int gray, int value, float factor) {
  const float result = static_cast<float>(gray) + (factor * static_cast<float>(value - gray));
  return static_cast<uint8_t>(static_cast<int>(std::clamp(result, 0.0F, 255.0F)));
}

int MeanLuma(std::span<const uint8_t> bytes) {
  int64_t sum = 0;
  for (size_t at = 0; at < bytes.size(); at += kPixelBytes) sum += Luma(&bytes[at]);
  const int64_t pixels = std::ssize(bytes) / kPixelBytes;
  return static_cast<int>(((2 * sum) + pixels) / (2 * pixels));
}

// The pixel goes through a hue, a saturation and a value of one byte each.
void ShiftHue(uint8_t shift, uint8_t* pixel) {
  const uint8_t least = std::min({pixel[0], pixel[1], pixel[2]});
  const uint8_t most = std::max({pixel[0], pixel[1], pixel[2]});
  if (least == most) return;
  const auto spread = static_cast<float>(most - least);
  const auto lack = [&](int channel) { return static_cast<float>(most - pixel[channel]) / spread; };
  const auto sixths = static_cast<float>(pixel[0] == most   ? lack(2) - lack(1)
                                         : pixel[1] == most ? 2.0 + lack(0) - lack(2)
                                                            : 4.0 + lack(1) - lack(0));
  const double turns = (sixths / 6.0) + 1;
  const auto turn = static_cast<float>(turns >= 1 ? turns - 1 : turns);
  const auto hue = static_cast<uint8_t>(static_cast<int>(turn * 255.0) + shift);
  const double saturation = static_cast<int>(spread / static_cast<float>(most) * 255.0) / 255.0;

  const int sector = hue * 6 / 255;
  const double within = (hue * 6 / 255.0) - sector;
  const auto less = [&](double share) {
    return static_cast<uint8_t>(std::lround(most * (1 - (saturation * share))));
  };
  // Around the circle of hues, each channel is full, falls, is low and rises, two sectors apart.
  const std::array levels = {most, less(within), less(1), less(1), less(1 - within), most};
  for (int channel = 0; channel < 3; ++channel)
    pixel[channel] = levels[(sector + (4 * channel)) % 6];
}

}  // namespace

void AdjustColors(ColorChange change, double factor, Picture& picture) {
  const std::span<uint8_t> bytes = picture.bytes();
  const auto stretch = static_cast<float>(factor);
  if (change == ColorChange::kHue) {
    const auto shift = static_cast<uint8_t>(static_cast<int>(factor * 255));
    for (size_t at = 0; at < bytes.size(); at += kPixelBytes) ShiftHue(shift, &bytes[at]);
  } else if (change == ColorChange::kSaturation) {
    for (size_t at = 0; at < bytes.size(); at += kPixelBytes) {
      const int gray = Luma(&bytes[at]);
      for (size_t byte = at; byte < at + kPixelBytes; ++byte) {
        bytes[byte] = Stretch(gray, bytes[byte], stretch);
      }
    }
  } else {
    const int gray = change == ColorChange::kContrast ? MeanLuma(bytes) : 0;
    for (uint8_t& value : bytes) value = Stretch(gray, value, stretch);
  }
}

}  // namespace muster
