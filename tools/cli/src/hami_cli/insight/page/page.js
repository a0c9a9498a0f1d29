// Keeps the page current, and says so when it is not.

import { nodesInView, rowsOf, showReadings, showRows } from "./cards.js";
import { openDetails, refreshDetails } from "./details.js";
import { byId, el, get, tinted } from "./dom.js";
import { isCut, showNamespaces, showVendors, showWaiting } from "./lists.js";
import { showQueues } from "./queues.js";

const MILLISECONDS_BETWEEN_POLLS = 1000;
const MILLISECONDS_BETWEEN_DETAILS = 2000;
const MILLISECONDS_BETWEEN_CHECKS = 250;
const MAX_LIVE_MILLISECONDS = 3500; // Older data is not called live.
const byName = new Intl.Collator("en", { numeric: true }).compare;

const nodes = new Map(); // Each node's name maps to its rows.
let rows = [];
let state = null;
let found = null; // This is the filter's answer to a search of the waiting pods.
let knownAt = null; // This is when the filter last answered.
let failure = "";

const search = () => byId("search").value.toLowerCase().trim();

async function poll() {
  try {
    state = await get("state", { since: state?.version ?? 0 });
  } catch (error) {
    failure = error.message;
    return;
  }
  [knownAt, failure] = [Date.now() - 1000 * state.age, state.error];
  if (state.whole) nodes.clear();
  const known = nodes.size;
  for (const node of state.nodes) nodes.set(node.name, rowsOf(node));
  if (nodes.size !== known) {
    const sorted = [...nodes].sort(([a], [b]) => byName(a, b));
    nodes.clear();
    for (const entry of sorted) nodes.set(...entry);
  }
  rows = [...nodes.values()].flat();
  for (const { name } of state.namespaces) tinted(el(""), name);
  byId("scope").textContent = state.scope ? `namespace ${state.scope}` : "all namespaces";
  showVendors(state);
  showLists();
  showStatus();
}

/** Runs on a timer of its own, because a call to a frozen filter neither succeeds nor fails. */
function showStatus() {
  if (knownAt === null && !failure) return;
  const age = Date.now() - knownAt;
  const isLive = age < MAX_LIVE_MILLISECONDS;
  const status = isLive ? "live" : "Not live";
  if (byId("status").textContent !== status) byId("status").textContent = status; // A screen reader reads each change.
  byId("status").className = isLive ? "good" : "bad";
  document.body.classList.toggle("stale", !isLive);
  const since = knownAt === null ? "" : `This is how things stood at ${new Date(knownAt).toLocaleTimeString()}. `;
  const why = isLive ? "" : `${since}${failure ? `The last try failed: ${failure}` : "The scheduler filter has not answered since."}`;
  if (byId("why-stale").textContent !== why) byId("why-stale").textContent = why;
}

function showLists() {
  if (!state) return;
  const terms = search().split(/\s+/).filter(Boolean);
  showRows(rows, terms, state.scope);
  showWaiting(state.waiting, found?.search === search() ? found.waiting : null, terms);
  showQueues(state.queues, terms);
  showNamespaces(state.namespaces, terms);
}

async function searchWaiting() {
  const text = search();
  const needed = text && state && isCut(state.waiting);
  const before = found;
  found = needed ? await get("waiting", { search: text }).then((waiting) => ({ search: text, waiting }), () => null) : null;
  if (found || before) showLists();
}

async function readUsage() {
  showReadings(await get("usage", nodesInView().map((name) => ["node", name])).catch(() => []));
}

async function keep(work, milliseconds) {
  for (;;) {
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

document.addEventListener("click", (event) => {
  const clicked = event.target.closest("[data-opens]");
  if (clicked) openDetails({ ...clicked.dataset }, nodes);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
byId("search").addEventListener("input", showLists);

keep(poll, MILLISECONDS_BETWEEN_POLLS);
keep(searchWaiting, MILLISECONDS_BETWEEN_POLLS);
keep(showStatus, MILLISECONDS_BETWEEN_CHECKS);
keep(readUsage, MILLISECONDS_BETWEEN_DETAILS);
keep(refreshDetails, MILLISECONDS_BETWEEN_DETAILS);
