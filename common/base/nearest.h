#pragma once

#include <span>
#include <string>
#include <string_view>

namespace muster {

// The candidate that the fewest edits make of `word`, ignoring case; empty if there is none.
std::string Nearest(std::string_view word, std::span<const std::string> candidates);

// Whether `word` could be a slip for `name`: it differs in a third of its letters at most, or one
// of the two is the other with words left out at the start or the end, as "batch" is.
bool IsClose(std::string_view word, std::string_view name);

}  // namespace muster
