// The commands `muster submit` and `muster resolve`.

#include <iostream>

#include <absl/strings/str_join.h>

#include "common/base/proto_json.h"
#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/base/text.h"
#include "server/cli/commands.h"
#include "server/cli/compare.h"
#include "server/cli/follow.h"
#include "server/cli/staging.h"

namespace muster {
namespace {

// Jobs that name the copies of their files, which may not have been made yet.
struct Submission {
  std::vector<SweptJob> jobs;
  std::optional<Stager> stager;

  absl::Status CopyFiles() const {
    return stager ? At("--stage", stager->Copy()) : absl::OkStatus();
  }
};

absl::StatusOr<Submission> ReadSubmission(const Arguments& arguments) {
  Submission submission;
  std::string runs = kDefaultRuns;
  if (!arguments.stage.empty()) {
    MUSTER_ASSIGN_OR_RETURN(const std::string place, At("--stage", AbsolutePath(arguments.stage)));
    submission.stager.emplace(place);
    // The pool could not write into this machine's working folder.
    runs = absl::StrCat(place, "/", runs);
  }
  MUSTER_ASSIGN_OR_RETURN(submission.jobs, ReadSweep(arguments.job, arguments.sweeps, runs));
  for (SweptJob& job : submission.jobs) {
    if (arguments.priority) job.spec.set_priority(*arguments.priority);
    if (submission.stager)
      MUSTER_RETURN_IF_ERROR(At("--stage", submission.stager->Redirect(job.spec)));
  }
  return submission;
}

absl::StatusOr<v1::Job> Create(const Client& client, const SweptJob& job, bool validate_only) {
  v1::CreateJobRequest request;
  *request.mutable_spec() = job.spec;
  request.set_validate_only(validate_only);
  auto created = client.Call(&Client::Jobs::CreateJob, request);
  return job.settings.empty() ? created : At("job " + job.spec.name(), std::move(created));
}

absl::Status FollowSweep(const Client& client, const std::vector<SweptJob>& jobs) {
  std::vector<v1::Job> ended;
  std::vector<std::string> unsuccessful;
  for (const SweptJob& job : jobs) {
    const std::string& name = job.spec.name();
    std::cout << "following job " << name << "\n" << std::flush;
    const absl::Status status = Follow(client, name);
    if (absl::IsUnavailable(status)) return status;
    if (!status.ok()) {
      std::cout << Printable(status.message()) << "\n";
      unsuccessful.push_back(name);
    }
    // Somebody may have deleted it.
    if (auto last = client.CallOn(&Client::Jobs::GetJob, name); last.ok()) ended.push_back(*last);
  }
  if (!ended.empty()) std::cout << "\n" << ComparisonTable(ended) << std::flush;
  if (unsuccessful.empty()) return absl::OkStatus();
  return Refused("these jobs did not succeed: ", absl::StrJoin(unsuccessful, ", "));
}

}  // namespace

absl::Status commands::Submit(const Client& client, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const Submission submission, ReadSubmission(arguments));
  const bool sweeps = !arguments.sweeps.empty();
  // A refusal should come before a long copy, and before a part of a sweep is queued.
  if (arguments.validate_only || sweeps || submission.stager) {
    for (const SweptJob& job : submission.jobs) {
      MUSTER_ASSIGN_OR_RETURN(const v1::Job checked, Create(client, job, /*validate_only=*/true));
      if (arguments.validate_only) std::cout << ToJson(checked.spec());
    }
  }
  if (arguments.validate_only) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(submission.CopyFiles());
  for (const SweptJob& job : submission.jobs) {
    MUSTER_RETURN_IF_ERROR(Create(client, job, /*validate_only=*/false).status());
    std::cout << "submitted job " << job.spec.name() << (sweeps ? " with " : "")
              << Printable(absl::StrJoin(job.settings, " ")) << "\n"
              << std::flush;
  }
  if (!arguments.wait) return absl::OkStatus();
  return sweeps ? FollowSweep(client, submission.jobs)
                : Follow(client, submission.jobs.front().spec.name());
}

absl::Status commands::Resolve(const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const Submission submission, ReadSubmission(arguments));
  MUSTER_RETURN_IF_ERROR(submission.CopyFiles());
  for (const SweptJob& job : submission.jobs) PrintJsonLine("spec", job.spec);
  return absl::OkStatus();
}

}  // namespace muster
