#pragma once

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace muster {

// A device's thread runs below autograd. This brings autograd back, and undoes what nodes change.
struct EagerMode {
  c10::impl::ForceDispatchKeyGuard keys{c10::default_included_set, c10::default_excluded_set};
  c10::AutoGradMode gradients{true};
};

}  // namespace muster
