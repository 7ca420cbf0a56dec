// A worker's own part of a job with private data.
#pragma once

#include <map>
#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "worker/data/loader/job_data.h"

namespace muster {

struct Site {
  // The worker's name.
  std::string name;
  // From --private-data: paths by their names.
  std::map<std::string, std::string> files;
};

// As LoadSiteData, with an entry of `rows_per_file` for each site. Errors and notices may quote
// cells, so they go to this worker's log, and the result tells the coordinator only where to look.
absl::StatusOr<JobData> LoadOwnRows(const Site& site, const v1::JobSpec& spec,
                                    const ModelNeeds* needs, std::span<const Moments> pooled);

// What all sites' data must have in common, and nothing about the rows.
std::string DescribeColumns(const JobData& data);

}  // namespace muster
