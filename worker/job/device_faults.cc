#include "worker/job/device_faults.h"

#include <cstdlib>
#include <exception>
#include <mutex>

#include <absl/strings/str_cat.h>

#include "common/machine/process.h"

namespace muster {
namespace {

// The coordinator answers within milliseconds, unless it is away.
constexpr absl::Duration kReportTime = absl::Seconds(2);

}  // namespace

void ExitOnDeviceFault(const WorkerSetup& setup) {
  const std::optional<DeviceFault> fault = setup.backend.FindFault();
  if (!fault) return;
  // Other threads that find the fault wait here until the process ends.
  static std::mutex exiting;
  const std::scoped_lock lock(exiting);
  Mailbox& mailbox = setup.mailbox;
  if (fault->caused_by_model) {
    mailbox.Announce([&](protocol::v1::Report& report) {
      report.set_phase(protocol::v1::Report::FAILED);
      report.set_error(absl::StrCat(
          "the model failed on ", fault->description, " (on worker ", setup.site.name,
          ", after step ", report.counters().step(),
          "); the usual cause is an index out of range. The worker's standard error has the "
          "assertion, and a run with --devices cpu names the module and the rows"));
    });
    // So that no other job is given to this process.
    mailbox.Drain();
  }
  const JobPlace job = mailbox.Summarize().job;
  mailbox.PostNotice(
      job.step, absl::StrCat("worker ", setup.site.name,
                             " exits and needs a restart after an error on ", fault->description));
  mailbox.AwaitNotesHandled(kReportTime);
  std::_Exit(kRestartMeExitStatus);
}

void ExitOnDeviceFaultAtTerminate(const WorkerSetup* setup) {
  static const WorkerSetup& worker = *setup;
  static const std::terminate_handler usual = std::get_terminate();
  std::set_terminate([] {
    ExitOnDeviceFault(worker);
    usual();
  });
}

}  // namespace muster
