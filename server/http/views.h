// Copies of what the cluster knows, made under the coordinator's lock and shown outside it.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "muster/dashboard/v1/dashboard.pb.h"
#include "server/core/cluster.h"

namespace muster {

dashboard::v1::Overview OverviewOf(const Cluster& cluster);
// Returns the job's page with its history left empty.
absl::StatusOr<dashboard::v1::JobPage> JobPageOf(const Cluster& cluster, const std::string& name);

}  // namespace muster
