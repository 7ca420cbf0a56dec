// Keys under which two spellings of one word are equal. Both take UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// Equal for texts that look the same, but are composed of other code points.
std::string ComposedForm(std::string_view word);
// Like ComposedForm, but also ignores case, spaces and a final period.
std::string LooseForm(std::string_view word);

}  // namespace muster
