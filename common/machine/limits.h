// What this process may use of the machine.
#pragma once

#include <cstdint>

namespace muster {

// The threads that can run at full speed: the cores that this process may run on, or its
// container's CPU limit in whole cores. At least 1.
int AvailableCores();

// The bytes that this process may use: the machine's, or its container's limit.
int64_t AvailableMemory();

// The bytes that this process has resident now, without those that a file backs.
int64_t PrivateMemoryInUse();

// Raises the soft limit on open files to the hard one.
void RaiseOpenFileLimit();

}  // namespace muster
