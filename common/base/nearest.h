#pragma once

#include <span>
#include <string>
#include <string_view>

namespace muster {

// The candidate that the fewest edits make of `word`, ignoring case; empty if there is none.
std::string Nearest(std::string_view word, std::span<const std::string> candidates);

}  // namespace muster
