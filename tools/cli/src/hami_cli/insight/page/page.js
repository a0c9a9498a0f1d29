// Keeps the page current, and draws all of it but the cards.

import { nodesInView, rowsOf, showReadings, showRows } from "./cards.js";
import { byId, counted, el, get, holding, memory, meter, number, percent, tinted } from "./dom.js";

const MILLISECONDS_BETWEEN_POLLS = 1500;
const MAX_LISTED = 100;
const byName = new Intl.Collator("en", { numeric: true }).compare;

const nodes = new Map(); // each node's rows, by its name
let rows = [];
let state = { version: 0, namespaces: [], waiting: { pods: [], total: 0 }, stranded: {} };
let explained = null; // the pod in the dialog

const terms = () => byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
const wanted = (text) => terms().every((term) => text.toLowerCase().includes(term));

/** Leaves unchanged content alone, and with it the user's focus and selection. */
function fill(id, children) {
  const [old, fresh] = [byId(id), el("", children)];
  if (old.childNodes.length !== fresh.childNodes.length || [...old.childNodes].some((node, i) => !node.isEqualNode(fresh.childNodes[i]))) {
    old.replaceChildren(...fresh.childNodes);
  }
}

async function poll() {
  state = await get("state", { since: state.version });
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
  showVendors();
  showLists();
  if (explained) await explain(explained);
}

async function keep(work, report) {
  for (;;) {
    if (!document.hidden) await work().then(() => report(null), report);
    await new Promise((resolve) => setTimeout(resolve, MILLISECONDS_BETWEEN_POLLS));
  }
}

function showStatus(error) {
  byId("status").textContent = error ? `not live: ${error.message}` : "live";
  byId("status").className = error ? "bad" : "good";
}

function showVendors() {
  const totals = new Map();
  for (const { vendor, cards } of rows.filter((row) => row.vendor)) {
    if (!totals.has(vendor)) totals.set(vendor, { cards: 0, booked: 0, idle: 0, out: 0 });
    const total = totals.get(vendor);
    for (const card of cards) {
      total.cards += 1;
      total.booked += card.tenants.reduce((sum, tenant) => sum + tenant[4], 0);
      total.out += !card.healthy || card.cordoned;
      total.idle += card.healthy && !card.cordoned && !card.tenants.length;
    }
  }
  fill("vendors", [...totals].sort(([, a], [, b]) => b.cards - a.cards).map(([vendor, total]) => {
    const stranded = state.stranded[vendor];
    const waste = stranded !== undefined && el(stranded >= 0.05 ? "span.warn" : "span", `${number(stranded)} stranded`);
    if (waste) waste.title = "Cards' worth of room that is free, but that this cluster's pods could not be placed on.";
    return el(
      ".panel.tile",
      el(".between", el("b", vendor), el("span.quiet", counted(total.cards, "card"))),
      el(".figure", percent(total.booked, total.cards), el("span.quiet", " booked")),
      meter(total.booked, total.cards),
      el(".facts.quiet", el("span", `${number(total.idle)} idle`), waste, total.out > 0 && el("span.bad", `${number(total.out)} out of service`)),
    );
  }));
}

function showLists() {
  showRows(rows, terms());
  const pods = state.waiting.pods.filter((pod) => wanted(`${pod.namespace}/${pod.name} ${pod.wanted}`));
  byId("waiting-count").textContent = number(state.waiting.total);
  fill("waiting", listOf(pods, waitingElement, state.waiting.total ? "Nothing matches." : "No pod is waiting for a device."));
  const namespaces = state.namespaces.filter((each) => wanted(`${each.name}/ ${each.booked.map((b) => b.vendor)}`));
  byId("namespaces-count").textContent = number(state.namespaces.length);
  fill("namespaces", listOf(namespaces, namespaceElement, state.namespaces.length ? "Nothing matches." : "Nothing is booked."));
}

function listOf(items, element, empty) {
  const more = items.length > MAX_LISTED && el("p.quiet", "Search to see the others.");
  return items.length ? [...items.slice(0, MAX_LISTED).map(element), more] : [el("p.quiet", empty)];
}

function age(timestamp) {
  const minutes = Math.floor((Date.now() - Date.parse(timestamp)) / 60_000);
  return minutes >= 2880 ? `${Math.floor(minutes / 1440)} d` : minutes >= 120 ? `${Math.floor(minutes / 60)} h` : minutes >= 1 ? `${minutes} min` : "new";
}

function podName(namespace, name) {
  return el("span.name", tinted(el("i.dot"), namespace), name ? [el("span.quiet", `${namespace}/`), name] : "a pod of another namespace");
}

function waitingElement({ namespace, name, created, wanted: asks, remedy }) {
  const element = el(
    "button.item",
    el("span.between", podName(namespace, name), el("span.quiet", age(created))),
    el("span.quiet", asks),
    remedy && el("span.remedy", remedy),
  );
  Object.assign(element.dataset, { namespace, name });
  return element;
}

function namespaceElement({ name, booked, quota }) {
  const held = booked.map((each) => `${each.memory ? memory(each.memory) : `${number(each.cores)} cores`} ${each.vendor}`);
  return el(
    ".item",
    el(".between", el("span.name", tinted(el("i.dot"), name), name), el("span.quiet.held", held.map((text) => el("span", text)))),
    quota.map(({ resource, is_memory, used, hard }) => el(
      ".quota",
      el(".between.quiet", el("span", resource), el("span", is_memory ? memory(used, hard) : `${number(used)} / ${number(hard)}`)),
      meter(used, hard),
    )),
  );
}

const section = (title, lines) => lines.length > 0 && el("section", el("h3", title), lines);
const pair = (left, ...right) => el(".pair", el("span.quiet", left), el("span", ...right));

async function explain(pod) {
  const found = await get("explanation", pod).catch((error) => ({ error: error.message }));
  if (explained !== pod) return;
  fill("explanation", found.error ? [el("h2", podName(pod.namespace, pod.name)), el("p.bad", found.error)] : [
    el("h2", podName(found.namespace, found.name), el(`em.${found.state}`, found.state)),
    el("p", found.summary),
    section(found.remedies.length > 1 ? "Any one of these makes it fit" : "To make it fit",
      found.remedies.map((each) => el("p.remedy", each.text, el("span.quiet", ` (fits ${each.node})`)))),
    section("Note", [...found.notes, ...found.warnings].map((note) => el("p.warn", note))),
    section("It asks for", found.wanted.map((each) => pair(each.container, each.text))),
    section(found.state === "placed" ? "It has" : "It would get", found.granted.map((each) =>
      pair(each.container, `${holding(each.memory, each.cores) || "a share"} of ${each.node} #${each.index}`, el("span.quiet", ` ${each.model}`)))),
    section("Why this node", found.why_node ? [el("p", found.why_node)] : []),
    section("Quota", found.quota.map(({ quota, resource, used, asked, hard }) =>
      pair(quota, el(used + asked > hard ? "span.bad" : "span", `${number(used)} in use + ${number(asked)} asked, of ${number(hard)}`), el("span.quiet", ` ${resource}`)))),
    section("Why not", found.obstacles.map((each) =>
      pair(counted(each.nodes, "node"), each.meaning, el("span.quiet", ` ${each.reason} on ${each.examples.join(", ")}${each.nodes > each.examples.length ? ", …" : ""}`)))),
    section("Ruled out by kube-scheduler", found.ruled_out.map((reason) => el("p", reason))),
    section("Nearest cards", found.nearest.map(({ node, card, shortfall }) =>
      pair(`${node} #${card.index}`, el(".warn", shortfall), card.tenants.map((each) =>
        el(".between", podName(each.namespace, each.name), el("span.quiet", holding(each.memory, each.cores))))))),
  ]);
  if (!byId("dialog").open) byId("dialog").showModal();
}

document.addEventListener("click", (event) => {
  const pod = event.target.closest("[data-name]");
  if (pod) explain((explained = { ...pod.dataset }));
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
byId("search").addEventListener("input", showLists);
byId("close").addEventListener("click", () => byId("dialog").close());
byId("dialog").addEventListener("close", () => (explained = null));

keep(poll, showStatus);
keep(async () => showReadings(await get("usage", nodesInView().map((name) => ["node", name]))), (error) => error && showReadings([]));
