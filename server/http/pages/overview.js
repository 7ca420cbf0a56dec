// The page of all jobs and workers. It shows a muster.dashboard.v1.Overview.
import { html } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const pickButton = (name, picked) =>
  html("button", {
    class: "pick",
    role: "checkbox",
    "aria-checked": picked.has(name),
    "aria-label": `compare ${name}`,
    "data-job": name,
  });

function jobsCard(jobs, total, picked) {
  if (jobs.length === 0) {
    return parts.card("Jobs", null, parts.note("None yet. Start one with muster submit JOB.yaml."));
  }
  const reason = ({ message, state }) => message && state !== "PAUSED" && parts.note(message);
  const names = jobs.map(({ job }) => job.name).filter((name) => picked.has(name)).reverse();
  return parts.card(
    "Jobs",
    [
      total > jobs.length && parts.note(`${total - jobs.length} older jobs are not listed.`),
      names.length > 1
        ? html("a", { href: `#${names.join(",")}` }, `Compare ${names.length} jobs`)
        : jobs.length > 1 && parts.note("Tick jobs to compare them."),
    ],
    parts.table(jobs, {
      Job: ({ job }) => [pickButton(job.name, picked), parts.jobLink(job.name), reason(job)],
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

// `picked` is the set of the names of the jobs to compare.
export function overviewPage({ jobs, job_counts: counts, workers }, picked) {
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
    jobsCard(jobs, total, picked),
    parts.workersCard(workers, { withJobs: true }),
  ];
}
