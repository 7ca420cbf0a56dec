#pragma once

#include <stop_token>
#include <string>

#include <absl/status/status.h>

#include "server/cli/client.h"

namespace muster {

// Shows a job until it ends, through restarts of the coordinator, and says how it ended. OK only if
// it succeeded.
absl::Status Follow(const Client& client, const std::string& name,
                    const std::stop_token& stop = {});

// Like Follow, but for a program. It prints a line {"job": JOB} for each change, with the new
// events only, and after a success a line {"summary": SUMMARY}. If the reader goes away, it returns
// CANCELLED.
absl::Status FollowAsJson(const Client& client, const std::string& name,
                          const std::stop_token& stop);
void PrintJsonLine(const v1::Job& job);

}  // namespace muster
