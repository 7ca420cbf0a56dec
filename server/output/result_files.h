#pragma once

#include <string>

#include <absl/status/status.h>

namespace muster {

// Moves the result that a worker has left in the folder `staged` into `output`, with the file that
// makes it a model last. It may be called again after an error. NOT_FOUND: there is no model.
absl::Status MoveResultFiles(const std::string& staged, const std::string& output);

}  // namespace muster
