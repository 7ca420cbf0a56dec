// Reads a job's summary and logs back from its output, for clients that cannot reach that.
#pragma once

#include <absl/status/status.h>

#include "common/storage/files.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// Gives the file to `send` in parts of at most 1 MiB. A log that has not been begun is empty.
// It never gives the file of another run that has used the same output.
absl::Status ReadFileOfJob(const v1::Job& job, bool output_opened,
                           v1::ReadJobFileRequest::File file, Append send);

}  // namespace muster
