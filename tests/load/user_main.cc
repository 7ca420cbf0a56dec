// A user of the job API who calls more often than the command line could.
#include <cstdio>
#include <deque>
#include <string>

#include <CLI/CLI.hpp>
#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common/machine/process.h"
#include "common/net/rpc/rpc.h"
#include "common/protocol/job_state.h"
#include "muster/v1/job_service.grpc.pb.h"

namespace muster::load {
namespace {

using Stub = v1::JobService::Stub;

constexpr absl::Duration kInterval = absl::Milliseconds(20);
constexpr size_t kJobsAtOnce = 20;

v1::Job GetJob(Stub& stub, const std::string& name) {
  v1::GetJobRequest request;
  request.set_name(name);
  grpc::ClientContext context;
  v1::Job job;
  ABSL_QCHECK_OK(FromGrpc(stub.GetJob(&context, request, &job)));
  return job;
}

// Prints when each call was due and how long after that it returned, so that a slow call also
// counts against those that it has held up.
[[noreturn]] void Probe(Stub& stub, const std::string& name) {
  GetJob(stub, name);
  for (absl::Time due = absl::Now();; due += kInterval) {
    absl::SleepFor(due - absl::Now());
    GetJob(stub, name);
    absl::PrintF("%.6f %.6f\n", absl::ToDoubleSeconds(due - absl::UnixEpoch()),
                 absl::ToDoubleSeconds(absl::Now() - due));
    std::fflush(stdout);
  }
}

void AwaitSuccess(Stub& stub, const std::string& name) {
  v1::Job job;
  while (!HasEnded(job = GetJob(stub, name))) absl::SleepFor(kInterval);
  ABSL_QCHECK_EQ(job.state(), v1::Job::SUCCEEDED) << job.message();
}

// Runs copies of a job, named NAME-FIRST and so on.
void Repeat(Stub& stub, const std::string& name, int first, int count, bool wait) {
  const v1::JobSpec spec = GetJob(stub, name).spec();
  std::deque<std::string> open;
  for (int number = first; number < first + count; ++number) {
    v1::CreateJobRequest request;
    *request.mutable_spec() = spec;
    request.mutable_spec()->set_name(absl::StrCat(name, "-", number));
    request.mutable_spec()->set_output(absl::StrCat(spec.output(), "-", number));
    request.set_request_id(NewId());
    grpc::ClientContext context;
    v1::Job job;
    ABSL_QCHECK_OK(FromGrpc(stub.CreateJob(&context, request, &job)));
    if (wait) open.push_back(job.name());
    if (open.size() < kJobsAtOnce) continue;
    AwaitSuccess(stub, open.front());
    open.pop_front();
  }
  for (const std::string& last : open) AwaitSuccess(stub, last);
}

int Main(int argc, char** argv) {
  std::string coordinator;
  std::string job;
  int first = 0;
  int copies = 0;
  bool no_wait = false;
  CLI::App app("Times GetJob until it is killed, or runs copies of a job.");
  app.add_option("--coordinator", coordinator)->required();
  app.add_option("--job", job)->required();
  app.add_option("--copies", copies);
  app.add_option("--first", first, "The number in the first copy's name");
  app.add_flag("--no-wait", no_wait, "Only create the copies");
  CLI11_PARSE(app, argc, argv);
  const auto stub = v1::JobService::NewStub(Dial(coordinator, {}).value());
  if (copies == 0) Probe(*stub, job);
  Repeat(*stub, job, first, copies, !no_wait);
  return 0;
}

}  // namespace
}  // namespace muster::load

int main(int argc, char** argv) { return muster::RunMain(muster::load::Main, argc, argv); }
