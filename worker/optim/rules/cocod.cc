#include "worker/optim/rules/rules.h"

namespace muster {

// A partition keeps how far it got in its last round, and adds that to the mean of the models that
// the round started from.
MergeRule CoCoD() {
  const Terms start = kAnchor + kKept;
  return {.start = start,
          .keep = kTrained - start,
          .first_kept = {},
          .difference = kAnchor - start,
          .result = start};
}

}  // namespace muster
