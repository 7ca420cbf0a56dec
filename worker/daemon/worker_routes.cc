#include "worker/daemon/worker_routes.h"

#include <absl/strings/ascii.h>

#include "common/observe/scrape.h"

namespace muster {
namespace {

using protocol::v1::Report;

Page Metrics(const std::string& name, const Mailbox::Summary& summary) {
  Scrape scrape;
  const Scrape::Labels::value_type worker = {"worker", name};
  scrape.Add("muster_worker_connected", "1 while the coordinator answers.", {worker},
             summary.in_contact);
  scrape.Add("muster_worker_draining", "1 after a signal to leave.", {worker}, summary.draining);
  for (int phase = Report::Phase_MIN; phase <= Report::Phase_MAX; ++phase) {
    const std::string state = phase == Report::PHASE_UNSPECIFIED
                                  ? "idle"
                                  : absl::AsciiStrToLower(Report::Phase_Name(phase));
    scrape.Add("muster_worker_state", "1 for what the worker is doing.", {worker, {"state", state}},
               summary.phase == phase);
  }
  if (summary.job.name.empty()) return scrape.ToPage();

  const Scrape::Labels::value_type job = {"job_name", summary.job.name};
  scrape.Add("muster_worker_step", "The step of the state that the worker holds.", {job, worker},
             summary.job.step);
  scrape.Add("muster_worker_generation", "The latest that the worker knows of.", {job, worker},
             summary.job.generation);
  for (size_t phase = 0; phase < TimeSplit::kPhases.size(); ++phase) {
    scrape.Add("muster_worker_phase_seconds_total",
               "Where the worker's first device spends its steps.",
               {job, worker, {"phase", TimeSplit::kPhases[phase]}}, summary.time.seconds[phase]);
  }
  return scrape.ToPage();
}

}  // namespace

Routes WorkerRoutes(const std::string& name, Mailbox* mailbox) {
  return {{"/metrics", [name, mailbox](const Query& /*query*/) {
             return Metrics(name, mailbox->Summarize());
           }}};
}

}  // namespace muster
