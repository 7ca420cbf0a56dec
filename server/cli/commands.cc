#include "server/cli/commands.h"

#include <iostream>

#include "common/base/proto_json.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/formats/yaml/job_file.h"
#include "common/spec/job_length.h"
#include "server/cli/compare.h"
#include "server/cli/follow.h"
#include "server/cli/format.h"

namespace muster::commands {
namespace {

using Jobs = Client::Jobs;

absl::Status Print(const std::string& text) {
  std::cout << text << std::flush;
  return absl::OkStatus();
}

absl::Status PrintState(const absl::StatusOr<v1::Job>& job) {
  MUSTER_RETURN_IF_ERROR(job.status());
  return Print(absl::StrCat("job ", job->name(), " is ", v1::Job::State_Name(job->state()),
                            " at step ", job->step(), "\n"));
}

template <typename Request, typename Reply>
absl::StatusOr<Reply> AllPages(const Client& client, Client::Method<Request, Reply> method) {
  Reply all;
  Request request;
  do {
    MUSTER_ASSIGN_OR_RETURN(const Reply page, client.Call(method, request));
    all.MergeFrom(page);
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  all.clear_next_page_token();
  return all;
}

}  // namespace

absl::Status Compare(const Client& client, const Arguments& arguments) {
  std::vector<v1::Job> jobs;
  for (const std::string& name : arguments.names) {
    MUSTER_ASSIGN_OR_RETURN(jobs.emplace_back(), client.CallOn(&Jobs::GetJob, name));
  }
  return Print(arguments.json ? ComparisonJson(jobs) : ComparisonTable(jobs));
}

absl::Status Logs(const Client& client, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const v1::Job job, client.CallOn(&Jobs::GetJob, arguments.name));
  MUSTER_ASSIGN_OR_RETURN(const auto log, client.CallOn(&Jobs::GetJobLog, arguments.name));
  if (job.spec().data().has_private_()) std::cerr << "sites keep their logs to themselves\n";
  return Print(arguments.json ? ToJson(log) : LogText(job, log));
}

absl::Status List(const Client& client, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const auto all, AllPages(client, &Jobs::ListJobs));
  return Print(arguments.json ? ToJson(all) : JobTable({all.jobs().begin(), all.jobs().end()}));
}

absl::Status Status(const Client& client, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const v1::Job job, client.CallOn(&Jobs::GetJob, arguments.name));
  return Print(arguments.json ? ToJson(job) : StatusText(job));
}

absl::Status Watch(const Client& client, const Arguments& arguments) {
  return Follow(client, arguments.name);
}

absl::Status Pause(const Client& client, const Arguments& arguments) {
  return PrintState(client.CallOn(&Jobs::PauseJob, arguments.name));
}

absl::Status Resume(const Client& client, const Arguments& arguments) {
  return PrintState(client.CallOn(&Jobs::ResumeJob, arguments.name));
}

absl::Status Cancel(const Client& client, const Arguments& arguments) {
  return PrintState(client.CallOn(&Jobs::CancelJob, arguments.name));
}

absl::Status Checkpoint(const Client& client, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const v1::Job job, client.CallOn(&Jobs::CheckpointJob, arguments.name));
  return Print(absl::StrCat("saved step ", job.checkpoint().step(), " in ",
                            Printable(job.checkpoint().path()), "\n"));
}

absl::Status Update(const Client& client, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const v1::Job before, client.CallOn(&Jobs::GetJob, arguments.name));
  v1::UpdateJobRequest request;
  request.set_name(arguments.name);
  // A source that stays empty keeps its weight.
  for (int index = 0; index < before.spec().data().mix_size(); ++index) {
    request.mutable_spec()->mutable_data()->add_mix();
  }
  for (const std::string& setting : arguments.settings) {
    MUSTER_ASSIGN_OR_RETURN(*request.mutable_update_mask()->add_paths(),
                            ApplySetting(setting, *request.mutable_spec()));
  }
  const int64_t known_events = before.events().empty() ? 0 : before.events().rbegin()->number();
  MUSTER_ASSIGN_OR_RETURN(const v1::Job job, client.Call(&Jobs::UpdateJob, request));
  for (const v1::Event& event : job.events()) {
    if (event.number() > known_events && event.kind() == v1::Event::UPDATED)
      return Print(EventText(event) + "\n");
  }
  const bool changed = job.spec().SerializeAsString() != before.spec().SerializeAsString();
  return Print(changed ? "accepted; it applies when training goes on\n" : "nothing changed\n");
}

absl::Status Cooldown(const Client& client, const Arguments& arguments) {
  v1::CooldownJobRequest request;
  request.set_name(arguments.name);
  request.set_steps(arguments.steps);
  MUSTER_ASSIGN_OR_RETURN(const v1::Job job, client.Call(&Jobs::CooldownJob, request));
  const std::optional<int64_t> end = EndOfCooldown(job.spec());
  if (!end) return Print("accepted; it applies when training goes on\n");
  return Print(
      absl::StrCat("step ", *end - arguments.steps, ": cooling down until step ", *end, "\n"));
}

absl::Status Delete(const Client& client, const Arguments& arguments) {
  MUSTER_RETURN_IF_ERROR(client.CallOn(&Jobs::DeleteJob, arguments.name).status());
  return Print("deleted job " + arguments.name + "; its output stays\n");
}

absl::Status Workers(const Client& client, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const auto all, AllPages(client, &Jobs::ListWorkers));
  return Print(arguments.json ? ToJson(all)
                              : WorkerTable({all.workers().begin(), all.workers().end()}));
}

absl::Status Drain(const Client& client, const Arguments& arguments) {
  MUSTER_RETURN_IF_ERROR(client.CallOn(&Jobs::DrainWorker, arguments.name).status());
  return Print("worker " + arguments.name + " has left\n");
}

}  // namespace muster::commands
