#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "worker/data/pixels/picture.h"

namespace muster {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;
inline constexpr int64_t kMaxImageSide = 1 << 16;

// Is given the upright image's size, and returns the part of it that is needed.
using ChoosePart = absl::FunctionRef<PixelBox(int width, int height)>;

// Decodes JPEG, PNG or WebP, whichever the bytes are, and calls `use` with a picture that has the
// chosen part, upright. Huge images wait for each other, so that any number of threads take bounded
// memory. The error leaves the file's name to the caller.
absl::Status DecodeImage(std::string_view bytes, ChoosePart choose,
                         absl::FunctionRef<void(Picture&)> use);

}  // namespace muster
