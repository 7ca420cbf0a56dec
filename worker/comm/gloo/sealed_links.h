#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/comm/gloo/links.h"

namespace muster {

// Encrypts and authenticates all that crosses `links`, with keys from `plan.secret`. No byte
// reaches a tensor other than scratch before it is verified. Every worker of the plan calls this.
absl::StatusOr<std::unique_ptr<Links>> SealLinks(std::unique_ptr<Links> links,
                                                 const GroupPlan& plan);

// Connects through Gloo, and seals the links if the plan has a secret. Null for a lone worker.
absl::StatusOr<std::unique_ptr<Links>> ConnectLinks(const GroupPlan& plan);

}  // namespace muster
