#include "server/cli/follow.h"

#include <iostream>

#include <absl/strings/str_format.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/job_state.h"
#include "server/cli/display.h"

namespace muster {
namespace {

constexpr absl::Duration kLongestOutage = absl::Minutes(5);
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);

}  // namespace

absl::StatusOr<v1::Job> Follow(const Client& client, const std::string& name,
                               const std::stop_token& stop) {
  Display display;
  v1::WatchJobRequest request;
  request.set_name(name);
  absl::Time last_contact = absl::Now();
  while (true) {
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    const auto stream = client.jobs().WatchJob(&context, request);
    v1::Job job;
    for (v1::Job next; stream->Read(&next); job = next) display.Show(next);
    const absl::Status status = client.Explain(stream->Finish());
    if (HasEnded(job)) return job;
    if (stop.stop_requested()) return absl::CancelledError("interrupted");
    if (!job.name().empty()) {
      last_contact = absl::Now();
      if (absl::IsUnavailable(status)) display.Say("lost the coordinator; waiting for it");
    }
    if (!absl::IsUnavailable(status) || absl::Now() - last_contact > kLongestOutage) {
      return status.ok() ? absl::InternalError("the watch ended before the job") : status;
    }
    absl::SleepFor(kRetryPause);
  }
}

absl::Status Conclude(const v1::Job& job) {
  if (job.state() == v1::Job::CANCELLED) return Refused("job ", job.name(), " was cancelled");
  if (job.state() == v1::Job::FAILED)
    return Refused("job ", job.name(), " failed: ", job.message());
  std::cout << absl::StrFormat("job %s succeeded: %d steps in %.2f s; results in %s\n", job.name(),
                               job.step(), job.progress().train_seconds(),
                               Printable(job.spec().output()));
  return absl::OkStatus();
}

}  // namespace muster
