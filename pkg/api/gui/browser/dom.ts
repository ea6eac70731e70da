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

/** Finds the element that has the keyboard again, once the region's content has been replaced. */
function focusFinder(region: HTMLElement): (() => HTMLElement | undefined) | undefined {
  const active = document.activeElement;
  if (!active || active === region || !region.contains(active)) return undefined;
  const selector = active.id ? `#${active.id}` : `[href="${CSS.escape(active.getAttribute("href") ?? "")}"]`;
  const alike = () => [...region.querySelectorAll<HTMLElement>(selector)];
  const at = alike().findIndex((each) => each === active);
  return () => alike()[at] ?? alike()[0];
}

/** Replaces a region's content if it differs. What the reader has unfolded stays so, and the keyboard keeps its place. */
export function show(id: string, ...children: Child[]): void {
  const region = byId(id, HTMLElement);
  const content = html("div", {}, ...children);
  for (const unfolded of region.querySelectorAll("details[open] > summary"))
    content.querySelector(`details:has(> #${unfolded.id})`)?.setAttribute("open", "");
  const next = [...content.childNodes];
  if (
    next.length === region.childNodes.length &&
    next.every((node, at) => node.isEqualNode(region.childNodes.item(at)))
  )
    return;
  const findFocus = focusFinder(region);
  region.replaceChildren(...next);
  findFocus?.()?.focus({ preventScroll: true });
  // The element is gone, or is now in a folded list.
  if (findFocus && !region.contains(document.activeElement)) region.focus({ preventScroll: true });
}

export const number = (count: number): string => count.toLocaleString("en");

export const counted = (count: number, noun: string): string => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const empty = (text: string): HTMLElement => html("p", { class: "empty" }, text);

export const muted = (text: string): HTMLElement => html("p", { class: "muted" }, text);

/** The first of a list, and a note of how many were left out. */
export function capped<T>(items: readonly T[], limit: number, advice: string): [T[], Child] {
  return [items.slice(0, limit), items.length > limit && muted(`and ${number(items.length - limit)} more; ${advice}`)];
}

export const protocolBadge = (protocol: string): HTMLElement =>
  html("span", { class: "badge", "data-protocol": protocol }, protocol);

export const stateBadge = (state: string): HTMLElement => html("span", { class: "badge", "data-state": state }, state);
