import { details } from "./details.ts";
import { byId, capped, html, muted, number, show } from "./dom.ts";
import { graph, legend } from "./graph.ts";
import { linkTo, matches, place, serviceLink } from "./place.ts";
import { selection } from "./selection.ts";
import { trouble } from "./summary.ts";
import { diagnosticTable, proxyTable } from "./tables.ts";
import type { EndpointsView, Overview, ServiceView } from "./view.ts";

const LISTED = 200;

/** The best match first. */
export function foundServices({ services }: Overview, query: string): ServiceView[] {
  const rank = ({ name }: ServiceView) =>
    name.toLowerCase() === query ? 0 : name.toLowerCase().includes(query) ? 1 : 2;
  return services
    .filter(({ name, role, ports, labels }) =>
      matches(
        query,
        name,
        role === "service" ? "" : role,
        ...ports.map(({ protocol }) => protocol),
        ...Object.values(labels),
      ),
    )
    .toSorted((a, b) => rank(a) - rank(b));
}

function showHeader({ mesh, meshes, services, proxies, diagnostics, diagnosticCount }: Overview): void {
  const tab = (id: string, title: string, count: number, alarming: boolean) =>
    html(
      "a",
      { href: linkTo({ tab: id }), "aria-current": place().tab === id && "page" },
      title,
      html("span", { class: alarming ? "count alarming" : "count" }, number(count)),
    );
  show(
    "tabs",
    tab("", "Services", services.length, false),
    tab("proxies", "Proxies", proxies.length, proxies[0]?.state === "rejected"),
    tab("diagnostics", "Diagnostics", diagnosticCount, diagnostics[0]?.severity === "error"),
  );
  show("mesh", ...meshes.map((name) => html("option", { value: name }, name)));
  byId("mesh", HTMLSelectElement).value = mesh;
}

function showServices(overview: Overview, query: string, endpoints: EndpointsView | undefined): void {
  const focus = overview.services.find(({ id }) => id === place().service);
  const rejecting = new Set(overview.proxies.flatMap(({ state, services }) => (state === "rejected" ? services : [])));
  const found = foundServices(overview, query);
  const [listed, more] = capped(found, LISTED, "; search to find them");
  const items = listed.map((service) => {
    const { id, name, protocol } = service;
    const fault = trouble(service, rejecting.has(id));
    return html(
      "a",
      { href: serviceLink(id), title: name, "aria-current": service === focus && "true" },
      html("span", { class: "dot", "data-protocol": protocol }),
      html("span", { class: "name" }, name),
      fault && html("span", { class: "count alarming", title: fault }, "!"),
    );
  });
  show("list", ...items, more, query !== "" && found.length === 0 && muted("No service matches."));

  byId("details", HTMLElement).hidden = !focus;
  show("details", ...(focus ? details(focus, overview, endpoints) : []));

  const drawn = selection(overview, found, focus);
  // These first, since the drawing is fitted to the room that they leave.
  show("caption", drawn.caption);
  show("legend", ...legend(drawn));
  const room = byId("graph", HTMLElement);
  const empty = query ? "No service matches." : "This mesh has no services yet. Add a Dataplane or a MeshService.";
  show(
    "graph",
    drawn.services.length > 0 ? graph(drawn, focus?.id, rejecting, room) : html("p", { class: "empty" }, empty),
  );
}

export function render(overview: Overview, query: string, endpoints: EndpointsView | undefined): void {
  const { tab } = place();
  const table = tab === "proxies" ? proxyTable : tab === "diagnostics" ? diagnosticTable : undefined;
  byId("services", HTMLElement).hidden = table !== undefined;
  byId("table", HTMLElement).hidden = !table;
  showHeader(overview);
  if (table) show("table", ...table(overview, query));
  else showServices(overview, query, endpoints);
}
