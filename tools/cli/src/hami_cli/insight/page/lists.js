// The vendors' totals, the waiting pods and the namespaces.

import { byId, counted, el, fill, keyed, memory, meter, number, opens, podName, tinted } from "./dom.js";

const MAX_NAMESPACES = 100;

export const hasAll = (text, terms) => terms.every((term) => text.toLowerCase().includes(term));
export const note = (text) => text && el("p.quiet", text);

export function showVendors({ totals, stranded }) {
  fill(byId("vendors"), totals.map(({ vendor, cards, idle, out_of_service, memory: mib, booked_percent }) => el(
    ".panel.tile",
    el(".between", el("b", vendor), el("span.quiet", counted(cards, "card"))),
    booked_percent === null
      ? el(".figure", "–", el("span.quiet", " nothing in service"))
      : el(".figure", `${booked_percent}%`, el("span.quiet", mib ? ` of ${memory(mib)} booked` : " booked")),
    meter(booked_percent ?? 0, 100),
    el(
      ".facts.quiet",
      el("span", `${number(idle)} idle`),
      vendor in stranded && el(stranded[vendor] >= 0.05 ? "span.warn" : "span", `${number(stranded[vendor])} stranded (free, but unusable)`),
      out_of_service > 0 && el("span.bad", `${number(out_of_service)} out of service, not counted`),
    ),
  )));
}

/** True if the filter has left out some entries, so that only it can search them all. */
export const isCut = (waiting) => waiting.total > waiting.pods.length || waiting.refused_unknown !== "";

/** `found` is the filter's own answer to the search, if there is one. */
export function showWaiting(waiting, found, terms) {
  const source = found ?? waiting;
  const pods = source.pods.filter((pod) => hasAll(`${pod.namespace}/${pod.name} ${pod.wanted}`, terms));
  const refused = source.refused.filter((each) => hasAll(`${each.kind} ${each.namespace}/${each.name} ${each.wanted}`, terms));
  const workloads = waiting.refused.length ? `, and ${counted(waiting.refused.length, "refused workload")}` : "";
  byId("waiting-count").textContent = number(waiting.total) + workloads;
  let last = "";
  if (terms.length && !found && isCut(waiting)) last = "Searching…";
  else if (source.matching > source.pods.length) last = `And ${number(source.matching - source.pods.length)} newer. Search to find one.`;
  else if (!pods.length && !refused.length) last = terms.length ? "Nothing matches." : "No pod is waiting for a device.";
  const unknown = source.refused_unknown && `Refused workloads may be missing. ${source.refused_unknown}`;
  fill(byId("waiting"), [refused.map(refusedElement), pods.map(waitingElement), note(last), note(unknown)]);
}

function age(timestamp) {
  const minutes = Math.floor((Date.now() - Date.parse(timestamp)) / 60_000);
  if (minutes >= 2880) return `${Math.floor(minutes / 1440)} d`;
  if (minutes >= 120) return `${Math.floor(minutes / 60)} h`;
  return minutes >= 1 ? `${minutes} min` : "new";
}

function waitingElement({ namespace, name, created, wanted, remedy, queue, hold }) {
  const element = el(
    "button.item",
    el("span.between", podName(namespace, name), el("span.quiet", age(created))),
    el("span.quiet", queue ? `${wanted} · queue ${queue}` : wanted),
    hold && el("span.quiet", hold),
    remedy && el("span.remedy", remedy),
  );
  return opens(keyed(element, `${namespace}/${name}`), { namespace, name });
}

function refusedElement({ namespace, kind, name, wanted, cause }) {
  const element = el(
    "button.item",
    el("span.between", podName(namespace, name), el("span.quiet", kind)),
    wanted && el("span.quiet", wanted),
    el("span.refusal", `Its pods are refused: ${cause}`),
  );
  return opens(keyed(element, `${kind} ${namespace}/${name}`), { namespace, name, kind });
}

export function showNamespaces(all, terms) {
  const shown = all.filter((each) => hasAll(`${each.name}/ ${each.booked.map(({ vendor }) => vendor)}`, terms));
  byId("namespaces-count").textContent = number(all.length);
  fill(byId("namespaces"), [
    shown.slice(0, MAX_NAMESPACES).map(namespaceElement),
    shown.length > MAX_NAMESPACES && note("Search to see the others."),
    !shown.length && note(all.length ? "Nothing matches." : "Nothing is booked, and no quota is set."),
  ]);
}

function namespaceElement({ name, booked, quota }) {
  const held = booked.map((each) => `${each.memory ? memory(each.memory) : `${number(each.cores)} cores`} ${each.vendor}`);
  const title = el(".between", el("span.name", tinted(el("i.dot"), name), name), el("span.quiet.held", held.map((text) => el("span", text))));
  return keyed(el(".item", title, quota.map(quotaElement)), name);
}

function quotaElement({ key, is_memory, used, hard, enforced_by, warning }) {
  const amount = is_memory ? memory(used, hard) : `${number(used)} / ${number(hard)}`;
  return el(
    ".quota",
    el(".between.quiet", el("span", key), enforced_by && el("span", amount)),
    enforced_by && meter(used, hard),
    warning && el("span.warn", `This ${warning}.`),
  );
}
