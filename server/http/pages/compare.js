// Several jobs side by side. It shows a muster.dashboard.v1.JobPage for each.
import { chartCard, losses } from "./chart.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

// As many as style.css has colours for.
export const MAX_COMPARED = 12;
// These say nothing of how a job trains.
const LABELS = ["name", "output", "overwrite"];

// Returns pairs of a dotted path and its value as text.
function settings(value, path = "") {
  const entries = value.constructor === Object ? Object.entries(value) : [];
  if (entries.length === 0) return [[path, typeof value === "string" ? value : JSON.stringify(value)]];
  return entries.flatMap(([key, inner]) => settings(inner, path ? `${path}.${key}` : key));
}

const namesIn = (maps) => [...new Set(maps.flatMap((map) => [...map.keys()]))];

function jobsCard(runs) {
  const columns = (names, cell) => Object.fromEntries(names.map((name) => [name, (run) => cell(run, name)]));
  const differs = (path) => new Set(runs.map(({ spec }) => spec.get(path))).size > 1;
  const paths = namesIn(runs.map(({ spec }) => spec)).filter((path) => !LABELS.includes(path));
  const table = parts.table(runs, {
    Job: ({ job, colour }) => parts.legend([[colour, parts.jobLink(job.name)]]),
    State: ({ job }) => parts.badge(job.state),
    Step: ({ job }) => format.count(job.step),
    "Best at step": ({ job }) => (job.best_validation ? format.count(job.best_validation.step) : "–"),
    ...columns(namesIn(runs.map(({ best }) => best)), ({ best }, name) => best.get(name) ?? "–"),
    ...columns(paths.filter(differs).sort(), ({ spec }, path) => spec.get(path) ?? "–"),
  });
  return parts.card("Best validations", null, html("div", { class: "wide" }, table));
}

export function comparePage(pages, pointer) {
  const runs = pages.map(({ job: { job }, history }, index) => ({
    job,
    history,
    colour: `run-${index}`,
    spec: new Map(settings(job.spec)),
    best: new Map(parts.scores(job.best_validation)),
  }));
  const last = Math.max(...runs.map(({ job }) => job.step));
  const chart = (title, pointsOf, more) =>
    chartCard({
      title,
      aside: parts.legend(runs.map(({ colour, job }) => [colour, job.name])),
      // The ranges of several curves would hide each other.
      series: runs.map(({ colour, history }) => ({
        colour,
        points: pointsOf(history).map(({ step, value }) => ({ step, value })),
      })),
      text: format.real,
      steps: [0, last],
      marks: [],
      pointer,
      ...more,
    });
  const rates = ({ training }) =>
    (training?.points ?? []).map(({ step, learning_rate }) => ({ step, value: learning_rate }));
  return [
    html("h1", {}, `${runs.length} jobs compared`),
    jobsCard(runs),
    html(
      "div",
      { class: "charts" },
      chart("Training loss", ({ training }) => losses(training)),
      chart("Validation loss", ({ validation }) => losses(validation)),
      chart("Learning rate", rates, { fromZero: true }),
    ),
  ];
}
