#pragma once

#include <string>
#include <string_view>

namespace muster {

// Makes text from a user's file, a path or a library safe for a proto string, a status and a
// terminal: one line of valid UTF-8 without control characters, of bounded length.
std::string Printable(std::string_view text);

}  // namespace muster
