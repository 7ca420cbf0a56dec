#pragma once

#include "common/net/http/routes.h"
#include "server/runtime/coordinator.h"

namespace muster {

// The metrics, the dashboard, and the JSON that it reads.
Routes CoordinatorRoutes(Coordinator* coordinator);

}  // namespace muster
