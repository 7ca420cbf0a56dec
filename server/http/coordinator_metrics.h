#pragma once

#include "common/net/http/routes.h"
#include "muster/dashboard/v1/dashboard.pb.h"

namespace muster {

Page CoordinatorMetrics(const dashboard::v1::Overview& overview);

}  // namespace muster
