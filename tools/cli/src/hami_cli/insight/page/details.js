// The dialog with the details of one pod, workload or card.

import { reading } from "./cards.js";
import { byId, counted, el, fill, get, holding, keyed, number, opens, percent, podName } from "./dom.js";

const dialog = byId("dialog");
let subject = null; // This is what the dialog shows.
let findNode = () => undefined;

const show = (children) => fill(byId("explanation"), children);
const section = (title, lines) => lines.length > 0 && keyed(el("section", el("h3", title), lines), title);
const pair = (left, ...right) => el(".pair", el("span.quiet", left), el("span", ...right));
const quiet = (text) => el("span.quiet", ` ${text}`);
const heading = ({ namespace, name, kind }, state) => el("h2", podName(namespace, name), kind && el("em", kind), state && el(`em.${state}`, state));

/** Opens at once, so that a click is answered even if the filter is not. */
export function openDetails(clicked, nodes) {
  [subject, findNode] = [clicked, (name) => nodes.get(name)?.[0]?.node];
  if (!clicked.node) show([heading(clicked), el("p.quiet", "Asking the filter…")]);
  refreshDetails();
  if (!dialog.open) dialog.showModal();
}

export async function refreshDetails() {
  const asked = subject;
  if (!asked) return;
  if (asked.node) return show(cardDetails(asked));
  const { namespace, name, kind = "" } = asked;
  const content = await get("explanation", { namespace, name, kind }).then(explanation, (error) => [heading(asked), el("p.bad", error.message)]);
  if (subject === asked) show(content);
}

function podLink(namespace, name, ...right) {
  const link = name ? opens(el("button.link", podName(namespace, name)), { namespace, name }) : podName(namespace, name);
  return keyed(el(".between", link, el("span.quiet", ...right)), `${namespace}/${name}`);
}

const use = (measured) => holding(measured.memory, measured.cores) || "nothing";

function idle({ idle_seconds: seconds = 0 }) {
  if (seconds < 60) return "";
  return `; idle for ${seconds < 7200 ? counted(Math.floor(seconds / 60), "minute") : counted(Math.floor(seconds / 3600), "hour")}`;
}

function cardDetails({ node: name, card: id }) {
  const node = findNode(name);
  const card = node?.cards.find((each) => each.id === id);
  const faults = (node?.faults ?? []).map((fault) => el("p.bad", `Takes no pods: ${fault}`));
  if (!card) return [el("h2", name), faults.length ? faults : el("p.quiet", "It is no longer listed.")];
  const whole = reading(name, id);
  return [
    el("h2", `${name} #${card.index}`, card.out_of_service && el("em.bad", card.out_of_service)),
    faults,
    section("Card", [
      pair("Model", card.model || card.vendor),
      pair("Id", card.id),
      pair("Booked", `${number(card.booked_memory)} of ${number(card.memory)} MiB, ${percent(card.booked_cores, card.cores)} of the cores, ${card.booked_slots} of ${card.slots} shares`),
      pair("Really used", whole ? `${number(whole.memory ?? 0)} MiB, ${number(whole.cores ?? 0)}% busy` : "not measured"),
      card.unbooked_memory > 0 && pair("Not booked", el("span.bad", `${number(card.unbooked_memory)} MiB are in use, and are not handed out`)),
    ]),
    section("Pods", card.tenants.map(([namespace, pod, mib, cores]) => {
      const measured = pod && reading(name, id, namespace, pod);
      return podLink(namespace, pod, holding(mib, cores) || "a share", measured && `; really uses ${use(measured)}${idle(measured)}`);
    })),
  ];
}

function share(found, each) {
  const measured = reading(each.node, each.card_id, found.namespace, found.pods[0]?.name ?? found.name);
  return pair(
    each.container,
    `${holding(each.memory, each.cores) || "a share"} of ${each.node}${each.index >= 0 ? ` #${each.index}` : ""}`,
    quiet(`${each.model} ${each.card_id}`),
    each.trouble && el("em.bad", "lost"),
    measured && el(".quiet", `It really uses ${use(measured)}.`),
  );
}

function explanation(found) {
  const isLost = found.granted.some((each) => each.trouble);
  return [
    heading(found, found.state),
    el(isLost ? "p.bad" : "p", found.summary),
    section(found.remedies.length > 1 ? "Any one of these makes it fit" : "To make it fit",
      found.remedies.map((each) => el("p.remedy", each.text, quiet(`(fits ${each.node})`)))),
    section("Note", [...found.notes, ...found.warnings].map((note) => el("p.warn", note))),
    section("Pods", found.pods.map((pod) => podLink(found.namespace, pod.name, pod.trouble || `${pod.state} ${pod.node}`))),
    section("It asks for", found.wanted.map((each) => pair(each.container, each.text))),
    section(found.state === "placed" ? "It has" : "It would get", found.granted.map((each) => share(found, each))),
    section("Why this node", found.why_node ? [el("p", found.why_node)] : []),
    section("Quota", found.quota.map(({ quota, resource, used, asked, hard }) =>
      pair(quota, el(used + asked > hard ? "span.bad" : "span", `${number(used)} in use + ${number(asked)} asked, of ${number(hard)}`), quiet(resource)))),
    section("Why not", found.obstacles.map(({ nodes, meaning, reason, examples }) =>
      pair(counted(nodes, "node"), meaning, quiet(`${reason} on ${examples.join(", ")}${nodes > examples.length ? ", …" : ""}`)))),
    section("Ruled out by kube-scheduler", found.ruled_out.map((reason) => el("p", reason))),
    section("Nearest cards", found.nearest.map(({ node, card, shortfall }) =>
      pair(`${node} #${card.index}`, el(".warn", shortfall), card.tenants.map((each) =>
        podLink(each.namespace, each.name, holding(each.memory, each.cores)))))),
  ];
}

byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || (subject = null));
