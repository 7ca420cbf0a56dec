// The edge at which LibTorch's exceptions become statuses.
#pragma once

#include <exception>
#include <stdexcept>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <c10/util/Exception.h>

namespace muster {

// An operator has refused what the model gave it. Another try would fare no better.
struct ModelError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Turns the errors of `work` into a ModelError, except for faults of the device itself.
inline void BlameModel(absl::FunctionRef<std::string()> place, absl::FunctionRef<void()> work) {
  try {
    work();
  } catch (const c10::AcceleratorError&) {
    throw;
  } catch (const c10::Error& error) {
    const char* cause = error.what_without_backtrace();
    const bool full = absl::StrContains(cause, "out of memory") ||
                      absl::StrContains(cause, "can't allocate memory");
    throw ModelError(
        absl::StrCat("the model failed at ", place(), ": ", cause,
                     full ? "; use fewer rows in a pass, as with micro_batch_size" : ""));
  } catch (const std::exception& error) {
    throw ModelError(absl::StrCat("the model failed at ", place(), ": ", error.what()));
  }
}

// A ModelError becomes FAILED_PRECONDITION, and any other exception INTERNAL.
inline absl::Status CatchErrors(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const ModelError& error) {
    return absl::FailedPreconditionError(error.what());
  } catch (const c10::Error& error) {
    return absl::InternalError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace muster
