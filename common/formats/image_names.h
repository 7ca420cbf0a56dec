#pragma once

#include <string_view>

namespace muster {

// Whether the name ends as that of an image does, also of a format that cannot be decoded.
bool IsImageName(std::string_view name);

// Whether it is the name of such another format, as GIF or TIFF.
bool IsNameOfOtherFormat(std::string_view name);

}  // namespace muster
