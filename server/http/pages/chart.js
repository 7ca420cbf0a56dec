// A line chart over steps. All is placed in percent, so it fits any width without being measured.
import { html, svg } from "./dom.js";
import * as format from "./format.js";
import { card, note } from "./parts.js";

// Marks that are closer than this share of the width are shown as one.
const MARK_GAP = 0.025;

function roundTicks(low, high, leastStride = 0) {
  const rough = Math.max((high - low) / 5, leastStride);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / stride);
  const length = Math.floor(high / stride) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * stride);
}

// `share` maps a value to its place, from 0 to 1.
const linearScale = (low, high, leastStride) => ({
  share: (value) => (value - low) / (high - low),
  ticks: roundTicks(low, high, leastStride),
});

function valueScale(values, fromZero) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (!fromZero && low > 0 && high / low > 100) {
    const powers = linearScale(Math.log10(low) - 0.1, Math.log10(high) + 0.1, 1);
    return {
      share: (value) => powers.share(Math.log10(Math.max(value, low))),
      ticks: powers.ticks.map((power) => 10 ** power),
    };
  }
  const margin = Math.max(0.08 * (high - (fromZero ? 0 : low)), Math.abs(high) / 100) || 1;
  return linearScale(fromZero ? 0 : low - margin, high + margin);
}

const percent = (share) => `${(100 * share).toFixed(2)}%`;

const upright = (share, attributes) =>
  svg("line", { x1: percent(share), x2: percent(share), y2: "100%", ...attributes });

function axes(x, y, tickText) {
  return svg(
    "g",
    { class: "axes" },
    y.ticks.map((tick) => {
      const level = percent(1 - y.share(tick));
      return [
        svg("line", { x2: "100%", y1: level, y2: level }),
        svg("text", { class: "value", x: -8, y: level }, tickText(tick)),
      ];
    }),
    x.ticks.map((tick) =>
      svg("text", { x: percent(x.share(tick)), y: "100%", dy: 17 }, format.compact(tick)),
    ),
  );
}

function curves(series, x, y) {
  const at = (step, value) => `${x.share(step).toFixed(4)},${(1 - y.share(value)).toFixed(4)}`;
  const drawn = series.map(({ colour, points }) => {
    const trace = (field) => points.map((point) => at(point.step, point[field] ?? point.value));
    // A single point needs a second to be seen.
    const line = [...trace("value"), ...trace("value").slice(-1)];
    return svg(
      "g",
      { class: colour },
      svg("polygon", { points: [...trace("most"), ...trace("least").reverse()].join(" ") }),
      svg("polyline", { points: line.join(" ") }),
    );
  });
  return svg("svg", { class: "curves", viewBox: "0 0 1 1", preserveAspectRatio: "none" }, drawn);
}

// Of those that fall together, the first of the highest rank is shown, and all are in its title.
function markers(marks, x) {
  const groups = [];
  for (const mark of marks.toSorted((a, b) => a.step - b.step)) {
    const last = groups.at(-1);
    if (last && x.share(mark.step) - x.share(last[0].step) < MARK_GAP) last.push(mark);
    else groups.push([mark]);
  }
  return groups.map((group) => {
    const mark = group.reduce((best, next) => (next.rank > best.rank ? next : best));
    const place = x.share(mark.step);
    return svg(
      "g",
      { class: `mark ${mark.colour}` },
      svg("title", {}, group.map(({ text }) => text).join("\n")),
      upright(place, {}),
      svg("circle", { cx: percent(place), cy: -10, r: 9 }),
      svg("text", { x: percent(place), y: -10 }, mark.sign),
    );
  });
}

// Returns the points of a muster.stored.v1.Curve, for a series.
export const losses = (curve) =>
  (curve?.points ?? [])
    .filter(({ count }) => count > 0)
    .map(({ step, loss, least_loss: least, most_loss: most }) => ({ step, value: loss, least, most }));

// series: [{colour, points: [{step, value, least?, most?}]}], of which the first follows the pointer.
// steps: the first and the last. pointer: a share of the width, or null.
export function chartCard({ title, aside, series, text, fromZero, steps, marks, pointer }) {
  const values = series.flatMap(({ points }) => points.map(({ value }) => value));
  if (values.length === 0) return card(title, null, note("Too few steps are logged yet."));
  const x = linearScale(steps[0], Math.max(steps[1], steps[0] + 1), 1);
  const y = valueScale(values, fromZero);
  const distance = ({ step }) => Math.abs(x.share(step) - pointer);
  const near = pointer !== null && series[0].points.toSorted((a, b) => distance(a) - distance(b))[0];
  const plot = svg(
    "svg",
    { class: "plot", role: "img", "aria-label": `${title} by step` },
    axes(x, y, text),
    curves(series, x, y),
    svg("g", {}, markers(marks.filter(({ step }) => step >= steps[0]), x)),
    near && upright(x.share(near.step), { class: "pointer" }),
  );
  return card(
    title,
    [near && note(`${text(near.value)} at step ${format.count(near.step)}`), aside],
    html("div", { class: "chart" }, plot),
  );
}
