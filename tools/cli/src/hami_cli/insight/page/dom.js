// Everything on the page is made by `el`, whose strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

/** `el("span.a.b", "text", child)`. Children that are false or empty are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  element.append(...children.flat(2).filter(Boolean));
  return element;
}

/** Gives an element the key by which `fill` knows it again. */
export function keyed(element, key) {
  element.dataset.key = key;
  return element;
}

/** Makes a click on the element open the details of that pod, workload or card. */
export function opens(element, subject) {
  Object.assign(element.dataset, { opens: "", ...subject });
  return element;
}

/** Gives the parent those children. It changes elements in place, so the user's focus and selection stay. */
export function fill(parent, children) {
  const hadFocus = parent.contains(document.activeElement);
  update(parent, [...el("", children).childNodes]);
  if (hadFocus && !parent.contains(document.activeElement)) parent.closest("[tabindex]")?.focus({ preventScroll: true });
}

function update(parent, children) {
  const old = identify([...parent.childNodes]);
  const fresh = identify(children);
  for (const [identity, node] of old) if (!fresh.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, node] of fresh) {
    const kept = old.get(identity);
    if (kept && !kept.isEqualNode(node)) copy(node, kept);
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? node, next);
  }
}

/** Nodes with the same tag and key, or with no key, are told apart by their order. */
function identify(nodes) {
  const counts = new Map();
  return new Map(nodes.map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  }));
}

function copy(from, to) {
  if (from.nodeType === Node.TEXT_NODE) {
    to.data = from.data;
    return;
  }
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) {
    if (name === "style") to.style.cssText = value; // The page's security policy forbids setting that attribute.
    else to.setAttribute(name, value);
  }
  update(to, [...from.childNodes]);
}

export function sized(element, fraction) {
  element.style.width = `${100 * Math.min(fraction, 1)}%`;
  return element;
}

const HUES = [255, 165, 40, 310, 205, 90, 355, 130, 280, 65];
const hues = new Map();

/** A namespace keeps its colour, and the first ten all differ. Hidden ones are grey. */
export function tinted(element, namespace) {
  if (!namespace) element.classList.add("unnamed");
  else if (!hues.has(namespace)) hues.set(namespace, HUES[hues.size % HUES.length]);
  element.style.setProperty("--hue", hues.get(namespace) ?? 0);
  return element;
}

export function meter(used, total) {
  const fraction = total ? used / total : Number(used > 0);
  return el(".meter", sized(el(fraction > 1 ? "i.over" : fraction >= 0.9 ? "i.high" : "i"), fraction));
}

const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
export const number = (value) => grouped.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${Math.round(whole ? (100 * part) / whole : 0)}%`;

/** `memory(512, 24576)` is "0.5 / 24 GiB". */
export function memory(...amounts) {
  const [size, unit] = amounts.at(-1) >= 2 ** 22 ? [2 ** 20, "TiB"] : [1024, "GiB"];
  return `${amounts.map((mib) => number(mib / size)).join(" / ")} ${unit}`;
}

export const holding = (mib, cores) => [mib && `${number(mib)} MiB`, cores && `${number(cores)} cores`].filter(Boolean).join(", ");

export function podName(namespace, name) {
  return el("span.name", tinted(el("i.dot"), namespace), name ? [el("span.quiet", `${namespace}/`), name] : "a pod of another namespace");
}

const TIMEOUT_MILLISECONDS = 10_000;

export async function get(call, query) {
  const reply = await fetch(`api/${call}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) })
    .catch(() => Promise.reject(new Error("no answer from the hami dashboard command")));
  if (!reply.ok) throw new Error(reply.status === 502 ? (await reply.json()).error : reply.statusText);
  return reply.json();
}
