// What each program does about its own process.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <absl/status/status.h>

namespace muster {

inline constexpr const char* kVersion = "0.1.0";
// A shell reports a process that a signal ended as this plus the signal.
inline constexpr int kSignalExitBase = 128;
// A worker exits with this when only a new process can use its devices again. It is EX_TEMPFAIL.
inline constexpr int kRestartMeExitStatus = 75;

// Calls `handler`, on a thread of its own, for each SIGINT, SIGTERM and SIGHUP. Call it only once.
void HandleStopSignals(std::function<void(int signal)> handler);

// Prints an error as "PROGRAM: message", and returns the exit status for it.
int ExitStatus(std::string_view program, const absl::Status& status);

// Calls `main` with the installation's files in use, and turns an exception that escapes it into a
// message.
int RunMain(int (*main)(int, char**), int argc, char** argv) noexcept;

// 32 random hexadecimal digits.
std::string NewId();

}  // namespace muster
