// One job's page. It shows a muster.dashboard.v1.JobPage.
import { chartCard, losses } from "./chart.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const FAILURE = { colour: "failure", sign: "!", rank: 3 };
const SETTING = { colour: "setting", sign: "Δ", rank: 2 };
const MARKS = {
  WORKER_LOST: FAILURE,
  RECOVERED: FAILURE,
  UPDATED: SETTING,
  WORKER_JOINED: { colour: "pool", sign: "+", rank: 1 },
  WORKER_DRAINED: { colour: "pool", sign: "−", rank: 1 },
  PREEMPTED: { colour: "pool", sign: "−", rank: 1 },
  PAUSED: { colour: "pause", sign: "‖", rank: 0 },
};
const THROUGHPUT_POINTS = 100;

const markOf = (job, { kind }) =>
  kind === "ENDED" && job.state === "FAILED" ? FAILURE : MARKS[kind];

// By the clock, so that a stall shows. The steps of one round all have that round's time.
function throughputs(points, perStep) {
  const result = [];
  let [from] = points;
  points.forEach((point, index) => {
    const early = point.step - from.step < (points.at(-1).step - points[0].step) / THROUGHPUT_POINTS;
    if (early || point.time === points[index + 1]?.time) return;
    const rate = (perStep * (point.step - from.step)) / (point.time - from.time);
    if (rate > 0 && Number.isFinite(rate)) result.push({ step: point.step, value: rate });
    from = point;
  });
  return result;
}

function charts(job, history, pointer) {
  const points = history.training?.points ?? [];
  const validation = losses(history.validation);
  const marks = job.events
    .filter((event) => markOf(job, event))
    .map((event) => ({
      ...markOf(job, event),
      step: event.step,
      text: `step ${format.count(event.step)}: ${event.message}`,
    }));
  const last = Math.max(job.step, points.at(-1)?.step ?? 0, ...marks.map(({ step }) => step));
  // A job that resumed from a checkpoint has no earlier steps.
  const first = job.events.find(({ kind }) => kind === "STARTED")?.step ?? points[0]?.step ?? 0;
  const shared = { steps: [Math.min(first, points[0]?.step ?? first), last], marks, pointer };
  const done = job.progress?.[parts.hasTokens(job) ? "tokens" : "examples"];
  const line = (values) => [{ colour: "training", points: values }];
  return html(
    "div",
    { class: "charts" },
    chartCard({
      ...shared,
      title: "Loss",
      aside: parts.legend([
        ["training", "training"],
        ...(validation.length > 0 ? [["validation", "validation"]] : []),
        ["failure", "failure"],
        ["setting", "new setting"],
        ["pool", "workers changed"],
      ]),
      series: [...line(losses(history.training)), { colour: "validation", points: validation }],
      text: format.real,
    }),
    chartCard({
      ...shared,
      title: parts.hasTokens(job) ? "Tokens per second" : "Examples per second",
      series: line(throughputs(points, done / job.step)),
      text: format.compact,
      fromZero: true,
    }),
    chartCard({
      ...shared,
      title: "Learning rate",
      series: line(points.map(({ step, learning_rate }) => ({ step, value: learning_rate }))),
      text: format.real,
      fromZero: true,
    }),
  );
}

function eventsCard(job) {
  const item = (event) =>
    html(
      "li",
      { class: markOf(job, event)?.colour ?? "" },
      html("time", { title: format.date(event.time) }, format.clock(event.time)),
      html("span", { class: "step" }, `step ${format.count(event.step)}`),
      html("span", { class: "message" }, event.message),
    );
  const list = html("ol", { class: "events" }, job.events.toReversed().map(item));
  return parts.card("Events", null, job.events.length > 0 ? list : parts.note("None yet."));
}

function validationTile({ validation }) {
  if (validation?.accuracy === undefined) {
    return ["Validation loss", validation ? format.real(validation.loss) : "–"];
  }
  return ["Validation accuracy", `${(100 * validation.accuracy).toFixed(1)}%`];
}

function validationCard({ validation, best_validation: best }) {
  if (!validation) return null;
  const rows = Object.entries({ latest: validation, best }).filter(([, result]) => result);
  const scoreColumn = ([name]) => [name, ([, result]) => new Map(parts.scores(result)).get(name) ?? "–"];
  const real = (field) => (row) => format.real(row[field]);
  return parts.card(
    "Validation",
    null,
    html(
      "div",
      { class: "wide" },
      parts.table(rows, {
        Which: ([name]) => name,
        Step: ([, { step }]) => format.count(step),
        ...Object.fromEntries(parts.scores(validation).map(scoreColumn)),
      }),
    ),
    validation.per_class.length > 0 &&
      html(
        "details",
        {},
        html("summary", {}, "per_class"),
        parts.table(validation.per_class, {
          Class: ({ name }) => name,
          examples: ({ examples }) => format.count(examples),
          precision: real("precision"),
          recall: real("recall"),
          f1: real("f1"),
        }),
      ),
  );
}

export function jobPage({ job: view, workers, history }, pointer) {
  const { job } = view;
  const total = job.progress?.total_steps > 0 && ` of ${format.compact(job.progress.total_steps)}`;
  return [
    html(
      "div",
      { class: "title" },
      html("h1", {}, job.name),
      parts.badge(job.state),
      parts.progressBar(job),
      job.message && job.state !== "PAUSED" && parts.note(job.message),
      job.advice && parts.note(job.advice),
    ),
    parts.tiles([
      ["Step", [format.count(job.step), html("small", {}, total)]],
      ["Loss", parts.lossText(job)],
      validationTile(job),
      parts.hasTokens(job)
        ? ["Tokens/s", parts.throughputText(view, "tokens")]
        : ["Examples/s", parts.throughputText(view)],
      ["Goodput", job.progress?.goodput === undefined ? "–" : format.percent(job.progress.goodput)],
      ["Generation", job.generation],
      ["Checkpoint at step", job.checkpoint ? format.count(job.checkpoint.step) : "–"],
    ]),
    charts(job, history, pointer),
    validationCard(job),
    parts.workersCard(workers, { withJobs: false }),
    eventsCard(job),
    html(
      "details",
      { class: "card" },
      html("summary", {}, "Settings"),
      html("pre", {}, JSON.stringify(job.spec, null, 2)),
    ),
  ];
}
