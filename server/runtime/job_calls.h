// The calls on jobs that touch files or wait, and so take more than one turn of the lock.
#pragma once

#include <cstdint>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "muster/v1/job_service.pb.h"
#include "server/runtime/coordinator.h"

namespace muster {

absl::StatusOr<v1::Job> CreateJob(Coordinator& coordinator, const v1::CreateJobRequest& request);

// Returns the job with the events numbered above `after_event`.
absl::StatusOr<v1::Job> GetJob(Coordinator& coordinator, const std::string& name,
                               int64_t after_event = 0);

// Calls `send` with the job as it changes, at most ten times a second, until it ends or `send`
// returns false. No lock is held during `send`.
absl::Status WatchJob(Coordinator& coordinator, const std::string& name,
                      absl::FunctionRef<bool(const v1::Job&)> send,
                      const Coordinator::Abandoned& abandoned);

// Gives `send` the file in parts, with no lock held.
absl::Status ReadJobFile(Coordinator& coordinator, const v1::ReadJobFileRequest& request,
                         absl::FunctionRef<absl::Status(std::string_view)> send);

// Runs `command`, and waits until `settled` holds or the job ends.
absl::StatusOr<v1::Job> SteerJob(Coordinator& coordinator, const std::string& name,
                                 absl::FunctionRef<absl::Status(JobRun&)> command,
                                 absl::FunctionRef<bool(const JobRun&)> settled,
                                 const Coordinator::Abandoned& abandoned);

absl::StatusOr<v1::Job> CheckpointJob(Coordinator& coordinator, const std::string& name,
                                      const Coordinator::Abandoned& abandoned);

// A live job's weights come from a worker's memory. If the coordinator has no room for them, they
// come from a checkpoint that is taken for the purpose.
absl::StatusOr<Weights> OpenWeights(Coordinator& coordinator, const std::string& name,
                                    const Coordinator::Abandoned& abandoned);

}  // namespace muster
