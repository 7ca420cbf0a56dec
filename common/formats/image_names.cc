#include "common/formats/image_names.h"

#include <algorithm>

#include <absl/strings/match.h>

namespace muster {
namespace {

bool HasEnding(std::string_view name, std::initializer_list<const char*> endings) {
  return std::ranges::any_of(endings,
                             [&](const char* end) { return absl::EndsWithIgnoreCase(name, end); });
}

}  // namespace

bool IsImageName(std::string_view name) {
  return HasEnding(name, {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp"}) ||
         IsNameOfOtherFormat(name);
}

bool IsNameOfOtherFormat(std::string_view name) {
  return HasEnding(
      name, {".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".heic", ".heif", ".avif", ".jxl"});
}

}  // namespace muster
