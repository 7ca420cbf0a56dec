#pragma once

#include <string>

#include "common/http/routes.h"
#include "worker/loop/mailbox.h"

namespace muster {

// The metrics of the worker of that name. They need no coordinator.
Routes WorkerRoutes(const std::string& name, Mailbox* mailbox);

}  // namespace muster
