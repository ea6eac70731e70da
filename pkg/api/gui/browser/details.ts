// The panel about one service.
import { anyone, callsBetween, type Call } from "./calls.ts";
import { html, muted, number, protocolBadge, stateBadge, type Child } from "./dom.ts";
import { linkTo, serviceLink } from "./place.ts";
import { summary } from "./summary.ts";
import { nackNote } from "./tables.ts";
import type { EndpointsView, Overview, PortView, ServiceView, ZoneView } from "./view.ts";

/** The rest of a long list is folded, so that the sections below it stay within reach. */
const UNFOLDED = 20;

const TLS: Record<PortView["tls"], string> = {
  off: "Off",
  pending: "Not ready: callers use plaintext until every endpoint's proxy has its certificate",
  permissive: "Ready; plaintext is accepted too",
  strict: "Ready, and strict",
};

const row = (...children: Child[]) => html("li", { class: "row" }, ...children);
const codeItem = (text: string) => html("li", {}, html("code", {}, text));

function section<T>(title: string, items: readonly T[], item: (value: T) => Child): Child {
  const list = (part: readonly T[]) => html("ul", {}, ...part.map(item));
  const rest = items.slice(UNFOLDED);
  const id = `more-${title.replace(" ", "-")}`;
  const folded =
    rest.length > 0 && html("details", {}, html("summary", { id }, `and ${number(rest.length)} more`), list(rest));
  return items.length > 0 && html("section", {}, html("h3", {}, title), list(items.slice(0, UNFOLDED)), folded);
}

function zoneList({ zone, total, ready, endpoints }: ZoneView): HTMLElement {
  return html(
    "ul",
    { class: "zone" },
    row(
      html("b", {}, zone ?? "No zone"),
      html("span", { class: ready < total ? "unready" : "muted" }, `${ready}/${total} ready`),
    ),
    ...endpoints.map((endpoint) =>
      row(
        html("span", { class: "dot", "data-state": endpoint.ready ? "synced" : "rejected" }),
        html("code", {}, endpoint.address),
        html("span", { class: "muted" }, endpoint.ready ? endpoint.name : `${endpoint.name}, not ready`),
      ),
    ),
    total > endpoints.length && row(muted(`and ${total - endpoints.length} more`)),
  );
}

function portCard(
  { port, transport, protocol, reason, tls, endpoints }: PortView,
  zones: ZoneView[] = [],
): HTMLElement {
  const term = (name: string, text: string) => [html("dt", {}, name), html("dd", {}, text)];
  return html(
    "li",
    { class: "port" },
    html(
      "div",
      { class: "row" },
      html("b", {}, port === null ? `By tag, ${transport}` : `${port}/${transport}`),
      protocolBadge(protocol),
    ),
    html("dl", {}, ...term("Reason", reason), ...term("mTLS", TLS[tls])),
    ...zones.map(zoneList),
    endpoints === 0 && muted("No endpoints"),
  );
}

const heading = (name: string) =>
  html(
    "div",
    { class: "row" },
    html("h2", {}, name),
    html("a", { href: linkTo({ service: "" }), class: "close", "aria-label": "Close" }, "×"),
  );

export const missingDetails = (name: string, mesh: string): Child[] => [
  heading(name),
  muted(`The mesh “${mesh}” has no such service.`),
];

export function details(service: ServiceView, overview: Overview, endpoints: EndpointsView | undefined): Child[] {
  const { id, name, ports, labels } = service;
  const names = new Map(overview.services.map((each) => [each.id, each.name]));
  const isThis = (other: string) => other === id;
  const callRow = (other: string, { via, protocol }: Call) =>
    row(
      html("a", { href: serviceLink(other) }, names.get(other)),
      via !== undefined && html("span", { class: "muted" }, `via ${via}`),
      protocolBadge(protocol),
    );
  return [
    heading(name),
    muted(summary(service)),
    section("Ports", ports, (port) => portCard(port, endpoints?.[port.id])),
    section("Host names", service.hostnames, codeItem),
    section("Addresses", service.addresses, codeItem),
    section("Calls", callsBetween(overview, isThis, anyone), (call) => callRow(call.to, call)),
    section(
      "Proxies",
      overview.proxies.filter(({ services }) => services.includes(id)),
      (proxy) =>
        html(
          "li",
          {},
          html("div", { class: "row" }, html("span", {}, proxy.id), stateBadge(proxy.state)),
          ...proxy.nacks.map(nackNote),
        ),
    ),
    section("Called by", callsBetween(overview, anyone, isThis), (call) => callRow(call.from, call)),
    section("Labels", Object.entries(labels), ([key, value]) => codeItem(`${key}: ${value}`)),
  ];
}
