// Job files: a JobSpec as YAML or JSON.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Reads a job file, with its relative paths starting at its folder. A job without a name takes
// the file's. No other default is filled in. An error names the file, the line and the field.
absl::StatusOr<v1::JobSpec> ReadJobFile(const std::string& path);

// Applies "dotted.path=VALUE", where VALUE is YAML and replaces what the field held; `null`
// clears it. Text needs no quotes, and paths are left as typed. `optimizer=sgd` is short for
// `optimizer.sgd={}`. Returns the path, in the spelling of a field mask. An error changes nothing.
// A field of a list's entry is named by the entry's number, from 0, as in `data.mix.0.weight`. The
// path that is returned then ends at the list.
absl::StatusOr<std::string> ApplySetting(std::string_view setting, v1::JobSpec& spec);

}  // namespace muster
