// Text only ever becomes a text node or an attribute's value. The page's policy forbids turning a string into markup.
export type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string | number | false | undefined>;

function filled<T extends Element>(element: T, attributes: Attributes, children: Child[]): T {
  for (const [name, value] of Object.entries(attributes))
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

export const html = (
  tag: keyof HTMLElementTagNameMap,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElement => filled(document.createElement(tag), attributes, children);

export const svg = (tag: keyof SVGElementTagNameMap, attributes: Attributes = {}, ...children: Child[]): SVGElement =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function byId<T extends HTMLElement>(id: string, type: new () => T): T {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/** Replaces a region's content if it differs, so that an update takes away neither a selection nor the keyboard's place. */
export function show(id: string, ...children: Child[]): void {
  const region = byId(id, HTMLElement);
  const next = [...html("div", {}, ...children).childNodes];
  if (
    next.length === region.childNodes.length &&
    next.every((node, at) => node.isEqualNode(region.childNodes.item(at)))
  )
    return;
  const focused = region.contains(document.activeElement) && document.activeElement?.getAttribute("href");
  region.replaceChildren(...next);
  if (focused) region.querySelector<HTMLElement>(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

export const number = (count: number): string => count.toLocaleString("en");

export const counted = (count: number, noun: string): string => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const muted = (text: string): HTMLElement => html("p", { class: "muted" }, text);

/** The first of a list, and a note of how many were left out. */
export function capped<T>(items: readonly T[], limit: number, advice = ""): [T[], Child] {
  return [items.slice(0, limit), items.length > limit && muted(`and ${number(items.length - limit)} more${advice}`)];
}

export const protocolBadge = (protocol: string): HTMLElement =>
  html("span", { class: "badge", "data-protocol": protocol }, protocol);

export const stateBadge = (state: string): HTMLElement => html("span", { class: "badge", "data-state": state }, state);
