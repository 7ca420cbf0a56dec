// What the overview and a job's page both show.
import { html, svg } from "./dom.js";
import * as format from "./format.js";

const PHASES = {
  data: "data",
  forward_backward: "forward and backward",
  update: "update",
  ordering: "ordering",
  communication: "communication and waiting",
};

const SCORES = ["loss", "accuracy", "top5", "f1", "auc", "mae", "rmse", "perplexity"];

// Returns pairs of a metric's name and its value as text.
export const scores = (validation, prefix = "") =>
  validation
    ? [
        ...SCORES.filter((name) => name in validation).map((name) => [
          prefix + name,
          format.real(validation[name]),
        ]),
        ...scores(validation.ema, "ema."),
      ]
    : [];

export const badge = (text) =>
  html("span", { class: `badge ${text.toLowerCase()}` }, text.toLowerCase());

export const jobLink = (name) => html("a", { href: `#${encodeURIComponent(name)}` }, name);

export const note = (text) => html("p", { class: "note" }, text);

export const card = (title, aside, ...content) =>
  html(
    "section",
    { class: "card", "aria-label": title },
    html("div", { class: "heading" }, html("h2", {}, title), aside),
    content,
  );

// Takes pairs of a colour's class and its meaning.
export const legend = (entries) =>
  html(
    "ul",
    { class: "legend" },
    entries.map(([colour, text]) => html("li", { class: colour }, text)),
  );

export const tiles = (entries) =>
  html(
    "dl",
    { class: "tiles" },
    entries.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );

// `columns` maps each heading to the function that makes its cell. A narrow window shows the
// headings in the cells.
export function table(rows, columns) {
  const cells = (row) =>
    Object.entries(columns).map(([name, cell]) => html("td", { "data-name": name }, cell(row)));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, Object.keys(columns).map((name) => html("th", {}, name)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, cells(row)))),
  );
}

export function progressBar({ step, state, progress }) {
  const total = Number(progress?.total_steps ?? 0);
  const share = state === "SUCCEEDED" ? 1 : total > 0 ? step / total : 0;
  return html("progress", { value: share, title: format.percent(share) });
}

export const lossText = ({ step, progress }) =>
  Number(step) > Number(progress?.skipped_steps) ? format.real(progress.loss) : "–";

export const throughputText = ({ job, training }, unit = "examples") =>
  training ? format.compact(job.progress?.[`${unit}_per_second`] ?? 0) : "–";

export const hasTokens = (job) => Number(job.progress?.tokens) > 0;

const recentSeconds = (view) => Object.values(view.recent_seconds).reduce((a, b) => a + b, 0);

function timeSplit(view) {
  const total = recentSeconds(view);
  if (total <= 0) return "–";
  let left = 0;
  const bars = Object.entries(PHASES).map(([phase, name]) => {
    const share = view.recent_seconds[phase] / total;
    left += share;
    return svg(
      "rect",
      { class: phase, x: `${100 * (left - share)}%`, width: `${100 * share}%`, height: "100%" },
      svg("title", {}, `${name}: ${format.percent(share)}`),
    );
  });
  return svg("svg", { class: "split", role: "img" }, bars);
}

export function workersCard(workers, { withJobs }) {
  if (workers.length === 0) return card("Workers", null, note("None."));
  const timed = (text) => (view) => (view.recent_steps > 0 ? text(view, recentSeconds(view)) : "–");
  return card(
    "Workers",
    legend(Object.entries(PHASES)),
    table(workers, {
      Worker: ({ worker }) => html("b", {}, worker.name),
      State: ({ worker, straggler }) => badge(straggler ? "straggler" : worker.state),
      ...(withJobs && { Job: ({ worker }) => (worker.job ? jobLink(worker.job) : "–") }),
      Devices: ({ worker }) => worker.devices.join(", "),
      Step: timed((view, total) => format.duration(total / view.recent_steps)),
      Communicating: timed((view, all) => format.percent(view.recent_seconds.communication / all)),
      "Recent time": timeSplit,
    }),
  );
}
