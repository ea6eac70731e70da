// The panel about one service.
import { capped, html, muted, protocolBadge, stateBadge, type Child } from "./dom.ts";
import { linkTo, serviceLink } from "./place.ts";
import { summary } from "./summary.ts";
import { nackNote } from "./tables.ts";
import type { EndpointsView, Overview, PortView, ServiceView, ZoneView } from "./view.ts";

const LISTED = 100;

const TLS: Record<PortView["tls"], string> = {
  off: "Off",
  pending: "Not ready: callers use plaintext until every endpoint's proxy has its certificate",
  permissive: "Ready; plaintext is accepted too",
  strict: "Ready, and strict",
};

const row = (...children: Child[]) => html("li", { class: "row" }, ...children);

function section<T>(title: string, items: readonly T[], item: (value: T) => Child): Child {
  const [shown, more] = capped(items, LISTED);
  return items.length > 0 && html("section", {}, html("h3", {}, title), html("ul", {}, ...shown.map(item)), more);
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

export function details(service: ServiceView, overview: Overview, endpoints: EndpointsView | undefined): Child[] {
  const { id, name, ports, labels } = service;
  const names = new Map(overview.services.map((each) => [each.id, each.name]));
  const calls = (title: string, own: "from" | "to", other: "from" | "to") =>
    section(
      title,
      overview.calls.filter((call) => call[own] === id),
      (call) =>
        row(
          html("a", { href: serviceLink(call[other]) }, names.get(call[other])),
          call.via !== undefined && html("span", { class: "muted" }, `via ${call.via}`),
          protocolBadge(call.protocol),
        ),
    );
  return [
    html(
      "div",
      { class: "row" },
      html("h2", {}, name),
      html("a", { href: linkTo({ service: "" }), class: "close", "aria-label": "Close" }, "×"),
    ),
    muted(summary(service)),
    section("Ports", [...ports.entries()], ([at, port]) => portCard(port, endpoints?.[at])),
    calls("Calls", "from", "to"),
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
    calls("Called by", "to", "from"),
    section("Labels", Object.entries(labels), ([key, value]) => html("li", {}, html("code", {}, `${key}: ${value}`))),
  ];
}
