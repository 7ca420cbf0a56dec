#pragma once

#include <dlfcn.h>

#include <cstdlib>

namespace muster {

// For a function that takes the place of a shared library's: that library's definition of it.
template <typename Function>
[[gnu::noinline]] Function* Hidden() {
  Dl_info caller{};
  if (dladdr(__builtin_return_address(0), &caller) == 0 || caller.dli_sname == nullptr)
    std::abort();
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

}  // namespace muster
