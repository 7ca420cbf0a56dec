#pragma once

#include <optional>
#include <string_view>

#include "common/security/guard.h"

namespace muster {

// For a path such as "/muster.v1.JobService/GetJob". Unset for a method that is not listed, which
// nobody may call, so that a new one cannot be left open by mistake.
std::optional<Access> AccessOfMethod(std::string_view path);

}  // namespace muster
