#pragma once

#include <map>
#include <string>
#include <string_view>

namespace muster {

// The contents of the files in pages/, by name. The build writes the definition.
std::map<std::string, std::string_view> PageFiles();

}  // namespace muster
