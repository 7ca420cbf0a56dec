// The page of all jobs and workers. It shows a muster.dashboard.v1.Overview.
import { html } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

function jobsCard(jobs, total) {
  if (jobs.length === 0) {
    return parts.card("Jobs", null, parts.note("None yet. Start one with muster submit JOB.yaml."));
  }
  const reason = ({ message, state }) => message && state !== "PAUSED" && parts.note(message);
  return parts.card(
    "Jobs",
    total > jobs.length && parts.note(`${total - jobs.length} older jobs are not listed.`),
    parts.table(jobs, {
      Job: ({ job }) => [parts.jobLink(job.name), reason(job)],
      State: ({ job }) => parts.badge(job.state),
      Progress: ({ job }) => parts.progressBar(job),
      Step: ({ job }) => format.count(job.step),
      Loss: ({ job }) => parts.lossText(job),
      "Examples/s": (view) => parts.throughputText(view),
      Workers: ({ job }) => job.workers.length,
      Created: ({ job }) => format.date(job.create_time),
    }),
  );
}

export function overviewPage({ jobs, job_counts: counts, workers }) {
  const busy = workers.filter(({ worker }) => worker.state !== "IDLE").length;
  const total = Object.values(counts).reduce((a, b) => a + b, 0);
  return [
    html("h1", {}, "Jobs and workers"),
    parts.tiles([
      ...["Running", "Pending", "Paused", "Succeeded", "Failed"].map((state) => [
        state,
        counts[state.toUpperCase()] ?? 0,
      ]),
      ["Busy workers", `${busy} of ${workers.length}`],
    ]),
    jobsCard(jobs, total),
    parts.workersCard(workers, { withJobs: true }),
  ];
}
