#pragma once

#include <exception>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <c10/util/Exception.h>

namespace muster {

// The edge at which LibTorch's exceptions become statuses.
inline absl::Status CatchErrors(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const c10::Error& error) {
    return absl::InternalError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace muster
