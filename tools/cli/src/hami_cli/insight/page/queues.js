// The Queues. Their panel is shown only if there are any.

import { byId, counted, el, fill, keyed, meter, number } from "./dom.js";
import { hasAll, note } from "./lists.js";

const MAX_QUEUES = 100;

export function showQueues(all, terms) {
  byId("queues-panel").hidden = !all.length;
  const shown = all.filter((each) => hasAll(`${each.name} ${each.parent} ${each.namespaces.join("/ ")}/`, terms));
  byId("queues-count").textContent = number(all.length);
  fill(byId("queues"), [
    shown.slice(0, MAX_QUEUES).map(queueElement),
    shown.length > MAX_QUEUES && note("Search to see the others."),
    !shown.length && note("Nothing matches."),
  ]);
}

function queueElement({ name, parent, effective_weight, pending_pods, total, cards, fault }) {
  const title = el(
    ".between",
    el("span.name", parent && el("span.quiet", `${parent} / `), name),
    el("span.quiet", [`weight ${number(effective_weight)}`, pending_pods && `${counted(pending_pods, "pod")} waiting`].filter(Boolean).join(" · ")),
  );
  const lines = [total, ...cards.filter(({ model }) => model)].map(figuresElement);
  return keyed(el(".item", title, lines, fault && el("span.warn", `Not valid: ${fault}.`)), name);
}

/** The meter is full at what the queue is due. */
function figuresElement({ model, guarantee, limit, fair_share, used, borrowed, pending }) {
  const facts = [
    guarantee && `${number(guarantee)} guaranteed`,
    borrowed && `${number(borrowed)} borrowed`,
    pending && `${number(pending)} pending`,
    limit !== null && `limit ${number(limit)}`,
  ];
  return el(
    ".quota",
    el(".between.quiet", el("span", `${model ? `${model}: ` : ""}${counted(used, "card")} used`), el("span", `fair share ${number(fair_share)}`)),
    meter(used, Math.max(fair_share, guarantee)),
    el("span.quiet", facts.filter(Boolean).join(" · ")),
  );
}
