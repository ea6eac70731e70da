// The tabs that list proxies and diagnostics.
import { capped, empty, html, muted, number, stateBadge, type Child } from "./dom.ts";
import { matches, serviceLink } from "./place.ts";
import type { NackView, Overview } from "./view.ts";

const ROWS = 200;

function table<T>(headings: string[], items: readonly T[], cells: (item: T) => Child[][], ifNone: string): Child[] {
  if (items.length === 0) return [empty(ifNone)];
  const [shown, more] = capped(items, ROWS, "search to narrow them down");
  const head = html("tr", {}, ...headings.map((heading) => html("th", {}, heading)));
  const rows = shown.map((item) => html("tr", {}, ...cells(item).map((cell) => html("td", {}, ...cell))));
  return [html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows)), more];
}

export const nackNote = ({ type, message, sources }: NackView): HTMLElement =>
  html(
    "div",
    { class: "nack" },
    html("b", {}, `Rejected ${type}`),
    sources.length > 0 && ` made from ${sources.join(", ")}`,
    html("pre", {}, message),
  );

export function proxyTable({ proxies, services }: Overview, query: string): Child[] {
  const names = new Map(services.map(({ id, name }) => [id, name]));
  const states = Object.entries(Object.groupBy(proxies, ({ state }) => state));
  const found = proxies.filter(({ id, state, client, zone, services: own }) =>
    matches(query, id, state, client, zone, ...own.map((each) => names.get(each) ?? "")),
  );
  return [
    html(
      "p",
      { class: "tally" },
      ...states.map(([state, all]) => html("span", {}, html("b", {}, number(all.length)), stateBadge(state))),
    ),
    ...table(
      ["State", "Proxy", "Services", "Zone", "Client"],
      found,
      ({ state, id, note, nacks, services: own, zone, client }) => [
        [stateBadge(state)],
        [
          id,
          state === "waiting" && muted("It has no valid Dataplane or Mesh yet."),
          note !== undefined && muted(note),
          ...nacks.map(nackNote),
        ],
        own.map((each) => html("a", { href: serviceLink(each) }, names.get(each))),
        [zone],
        [client],
      ],
      query ? "No proxy matches." : "There are no proxies.",
    ),
  ];
}

export function diagnosticTable({ diagnostics, diagnosticCount }: Overview, query: string): Child[] {
  const found = diagnostics.filter((each) =>
    matches(query, each.severity, each.code, each.resource, each.file, each.field, each.message),
  );
  return [
    query !== "" && muted(`${number(found.length)} of ${number(diagnostics.length)} match the search.`),
    ...table(
      ["Severity", "Resource", "Problem", "Code"],
      found,
      ({ severity, resource, file, line, field, message, code }) => [
        [stateBadge(severity)],
        [resource, file !== null && muted(line === null ? file : `${file}:${line}`)],
        [field !== null && html("div", {}, html("code", {}, field)), message],
        [html("code", {}, code)],
      ],
      query ? "No diagnostic matches." : "Nothing is wrong.",
    ),
    diagnosticCount > diagnostics.length &&
      muted(
        `The page has the first ${number(diagnostics.length)} of ${number(diagnosticCount)}. The API lists them all.`,
      ),
  ];
}
