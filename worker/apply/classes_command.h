#pragma once

namespace muster {

// For the Python package, which prepares a pretrained model for images. It reads a job as JSON from
// standard input, and prints the names of its classes as JSON. Returns the exit status.
int RunClassesCommand();

}  // namespace muster
