// Polls the coordinator for the page that the address names: "#JOB", "#JOB,JOB,..." or else the
// overview.
import { comparePage, MAX_COMPARED } from "./compare.js";
import { html, update } from "./dom.js";
import { jobPage } from "./job.js";
import { overviewPage } from "./overview.js";
import { note } from "./parts.js";

const POLL_MS = 1000;
const PATIENCE_MS = 10000;

let page = () => [];
let pointer = null;
const picked = new Set();
let timer;
let latestPoll = 0;

const draw = () => update(document.querySelector("main"), html("main", {}, page()));

function showConnection(text, healthy) {
  const status = html("span", { id: "connection", role: "status", class: healthy ? "" : "lost" }, text);
  update(document.getElementById("connection"), status);
}

async function fetchPage(address) {
  const names = [...new Set(address.split(",").filter((name) => name))];
  if (names.length > MAX_COMPARED) {
    return () => [html("h1", {}, "Too many jobs"), note(`At most ${MAX_COMPARED} can be compared.`)];
  }
  const paths = names.map((name) => `api/job?${new URLSearchParams({ name })}`);
  const answers = [];
  for (const path of paths.length > 0 ? paths : ["api/overview"]) {
    const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) {
      const message = await response.text();
      if (response.status !== 404) throw new Error(message);
      return () => [html("h1", {}, "Not found"), note(message)];
    }
    answers.push(await response.json());
  }
  if (names.length > 1) return () => comparePage(answers, pointer);
  return () => (names.length > 0 ? jobPage(answers[0], pointer) : overviewPage(answers[0], picked));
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

function pick({ target }) {
  const name = target.dataset?.job;
  if (!name) return;
  if (!picked.delete(name)) picked.add(name);
  draw();
}

addEventListener("click", pick);
addEventListener("hashchange", poll);
addEventListener("pointermove", followPointer);
document.addEventListener("visibilitychange", poll);
poll();
