// Polls the coordinator for the page that the address names: "#JOB", or else the overview.
import { html, update } from "./dom.js";
import { jobPage } from "./job.js";
import { overviewPage } from "./overview.js";
import { note } from "./parts.js";

const POLL_MS = 1000;
const PATIENCE_MS = 10000;

let page = () => [];
let pointer = null;
let timer;
let latestPoll = 0;

const draw = () => update(document.querySelector("main"), html("main", {}, page()));

function showConnection(text, healthy) {
  const status = html("span", { id: "connection", role: "status", class: healthy ? "" : "lost" }, text);
  update(document.getElementById("connection"), status);
}

async function fetchPage(name) {
  const path = name ? `api/job?${new URLSearchParams({ name })}` : "api/overview";
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) {
    const data = await response.json();
    return () => (name ? jobPage(data, pointer) : overviewPage(data));
  }
  const message = await response.text();
  if (response.status !== 404) throw new Error(message);
  return () => [html("h1", {}, "Not found"), note(message)];
}

async function poll() {
  clearTimeout(timer);
  const own = ++latestPoll;
  const name = location.hash.slice(1);
  const outcome = await fetchPage(name).catch((error) => error);
  if (own !== latestPoll) return;
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
  // What was last known stays on the page.
  if (outcome instanceof Error) return showConnection(`not live: ${outcome.message}`, false);
  showConnection("live", true);
  document.title = name ? `${name} · Muster` : "Muster";
  page = outcome;
  draw();
}

function followPointer({ target, clientX }) {
  const box = target.closest?.(".chart")?.getBoundingClientRect();
  if (!box && pointer === null) return;
  pointer = box ? (clientX - box.left) / box.width : null;
  draw();
}

addEventListener("hashchange", poll);
addEventListener("pointermove", followPointer);
document.addEventListener("visibilitychange", poll);
poll();
