// The list of cards. Each row has an element, but only those near the view have content, so 5,000 nodes stay quick.

import { byId, counted, el, fill, keyed, memory, number, opens, sized, tinted } from "./dom.js";

const NEAR_THE_VIEW = "300px";

const viewport = byId("viewport");
const list = byId("rows");
const elements = new Map(); // Each row's key maps to its element.
const rowOf = new WeakMap();
const near = new Set(); // These elements are in or near the view.
const drawn = new Set(); // These elements have content.
let terms = [];
let readings = new Map();

/** Returns a row for each vendor on the node. */
export function rowsOf(node) {
  const vendors = [...new Set(node.cards.map((card) => card.vendor))];
  const row = (vendor) => ({ key: `${node.name} ${vendor}`, node, vendor, cards: node.cards.filter((card) => card.vendor === vendor) });
  return vendors.length || !node.faults.length ? vendors.map(row) : [row("")];
}

function matches(row) {
  row.text ??= [row.node.name, row.node.out_of_service, row.vendor, ...row.cards.flatMap((card) => [
    card.model, card.id, card.out_of_service, ...card.tenants.map(([namespace, name]) => `${namespace}/${name}`),
  ])].join(" ").toLowerCase();
  return terms.every((term) => row.text.includes(term));
}

export function showRows(all, newTerms, scope) {
  if (newTerms.join(" ") !== terms.join(" ")) viewport.scrollTop = 0;
  terms = newTerms;
  const rows = terms.length ? all.filter(matches) : all;
  const [shown, nodes] = [rows, all].map((some) => new Set(some.map((row) => row.node)).size);
  const which = scope && nodes ? ` that ${scope} uses` : "";
  byId("shown").textContent = `on ${terms.length ? `${number(shown)} of ` : ""}${counted(nodes, "node")}${which}`;
  const nothing = scope ? `No pod in namespace ${scope} holds a card.` : "No node has cards.";
  byId("no-rows").textContent = rows.length ? "" : all.length ? "Nothing matches." : nothing;
  arrange(rows);
  draw(true);
}

/** Gives each row an element, in order. An element that stays is not moved, since that would cost it the focus. */
function arrange(rows) {
  const keys = new Set(rows.map((row) => row.key));
  for (const [key, element] of elements) {
    if (keys.has(key)) continue;
    if (element.contains(document.activeElement)) viewport.focus({ preventScroll: true });
    observer.unobserve(element);
    for (const set of [near, drawn]) set.delete(element);
    elements.delete(key);
    element.remove();
  }
  let next = list.firstChild;
  for (const row of rows) {
    if (next && rowOf.get(next).key === row.key) {
      rowOf.set(next, row);
      next = next.nextSibling;
      continue;
    }
    const element = list.insertBefore(el(""), next);
    rowOf.set(element, row);
    elements.set(row.key, element);
    observer.observe(element);
  }
}

/** Draws the rows near the view, and those that Tab could reach next. It empties the others. */
function draw(again = false) {
  const wanted = new Set([...near, list.firstChild, list.lastChild]);
  const focused = document.activeElement?.closest("#rows > *");
  for (const element of focused ? [focused.previousSibling, focused, focused.nextSibling] : []) wanted.add(element);
  wanted.delete(null);
  const heights = new Map([...drawn].filter((element) => !wanted.has(element)).map((element) => [element, element.offsetHeight]));
  for (const [element, height] of heights) {
    drawn.delete(element);
    element.style.height = `${height}px`;
    element.className = "";
    element.replaceChildren();
  }
  for (const element of wanted) {
    if (drawn.has(element) && !again) continue;
    drawn.add(element);
    element.style.height = "";
    element.className = "row";
    fill(element, rowContent(rowOf.get(element)));
  }
}

export const nodesInView = () => [...new Set([...drawn].map((element) => rowOf.get(element).node.name))];

/** Returns what was measured on a card: for one pod, or with no pod for the whole card. */
export const reading = (node, cardId, namespace = "", pod = "") => readings.get([node, cardId, namespace, pod].join("/"));

export function showReadings(measured) {
  readings = new Map(measured.map((each) => [[each.node, each.card_id, each.namespace ?? "", each.pod ?? ""].join("/"), each]));
  draw(true);
}

const badge = (trouble) => trouble && el(trouble.endsWith("cordoned") ? "em.warn" : "em.bad", trouble);

function rowContent({ node, cards }) {
  const models = [...new Set(cards.map((card) => card.model.replace(/^NVIDIA[ -]/, "") || card.vendor))].join(", ");
  const about = el(
    ".about",
    el("b", node.name),
    cards.length > 0 && el("span.quiet", `${cards.length} × ${models}`),
    badge(node.out_of_service),
    node.faults.map((fault) => el("span.bad", `Takes no pods: ${fault}`)),
  );
  if (!cards.length) return [opens(el("button.faulty", about), { node: node.name })];
  return [about, el(".cards", cards.map((card) => cardElement(node, card)))];
}

function cardElement(node, card) {
  const whole = reading(node.name, card.id);
  const byMemory = card.memory && (card.booked_memory || !card.tenants.length);
  const amount = byMemory ? memory(card.booked_memory, card.memory) : `${card.booked_slots} / ${card.slots} shares`;
  const ownTrouble = card.out_of_service.startsWith("node ") ? "" : card.out_of_service;
  const unbooked = card.unbooked_memory > 0 && el("em.warn", `+${memory(card.unbooked_memory)} not booked`);
  const gauge = el(
    "button.gauge",
    el(
      "span.label",
      el("span", `#${card.index}`, card.mode === "mig" && el("em", "MIG"), badge(ownTrouble), unbooked),
      el(card.booked_memory > card.memory ? "span.bad" : "span", amount),
    ),
    el("span.bar", card.tenants.map(([namespace, , , , share]) => tinted(sized(el("i.share"), share), namespace))),
    el("span.line.used", whole?.memory > 0 && sized(el("i"), whole.memory / card.memory)),
    el("span.line.cores", card.booked_cores > 0 && sized(el("i"), card.booked_cores / card.cores)),
  );
  gauge.ariaLabel = [`Card ${card.index} of ${node.name}`, amount, card.out_of_service].filter(Boolean).join(", ");
  opens(gauge, { node: node.name, card: card.id });
  return keyed(el(card.out_of_service ? ".card.out" : ".card", gauge, card.tenants.map(tenantElement)), card.id);
}

function tenantElement([namespace, name, mib, cores]) {
  const key = `${namespace}/${name}`;
  const size = mib ? memory(mib) : cores ? `${number(cores)} cores` : "";
  const label = el("span.who", name || "another namespace");
  const element = el(name ? "button.tenant" : "span.tenant", tinted(el("i.dot"), namespace), label, el("span.quiet", size));
  if (terms.some((term) => key.toLowerCase().includes(term))) element.classList.add("found");
  if (!name) return element;
  element.title = key;
  element.ariaLabel = `${key}, ${size}`;
  return opens(keyed(element, key), { namespace, name });
}

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting && target.isConnected) near.add(target);
    else near.delete(target);
  }
  draw();
}, { root: viewport, rootMargin: NEAR_THE_VIEW });

list.addEventListener("focusin", () => draw());
