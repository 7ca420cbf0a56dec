#pragma once

#include <string>

#include "common/net/http/routes.h"
#include "worker/job/mailbox.h"

namespace muster {

// The metrics of the worker of that name. They need no coordinator.
Routes WorkerRoutes(const std::string& name, Mailbox* mailbox);

}  // namespace muster
