import { details, missingDetails } from "./details.ts";
import { byId, capped, empty, html, muted, number, show } from "./dom.ts";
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

/** The mesh in the address is among the choices even if it does not exist, or another would seem to be chosen. */
function showMeshes(mesh: string, meshes: readonly string[]): void {
  show("mesh", ...[...new Set([...meshes, mesh])].map((name) => html("option", { value: name }, name)));
  byId("mesh", HTMLSelectElement).value = mesh;
}

const showTitle = (...parts: string[]) => void (document.title = [...parts, "Meshloom"].join(" · "));

function showTabs({ services, proxies, diagnostics, diagnosticCount }: Overview): void {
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
}

function showServices(overview: Overview, query: string, endpoints: EndpointsView | undefined): void {
  const { service: wanted } = place();
  const focus = overview.services.find(({ id }) => id === wanted);
  const title = focus?.name ?? wanted.slice(wanted.indexOf("/") + 1);
  showTitle(title || "Services", overview.mesh);
  const rejecting = new Set(overview.proxies.flatMap(({ state, services }) => (state === "rejected" ? services : [])));
  const found = foundServices(overview, query);
  // The service in focus is listed even if it is beyond the limit.
  const isBeyond = focus !== undefined && found.indexOf(focus) >= LISTED;
  const ordered = isBeyond ? found.filter((each) => each !== focus).toSpliced(LISTED - 1, 0, focus) : found;
  const [listed, more] = capped(ordered, LISTED, "search to find them");
  const items = listed.map((service) => {
    const { id, name, role, protocol } = service;
    const fault = trouble(service, rejecting.has(id));
    return html(
      "a",
      { href: serviceLink(id), "aria-current": service === focus && "true" },
      html("span", { class: "dot", "data-protocol": protocol }),
      html("span", { class: "name" }, name),
      role !== "service" && html("span", { class: "muted" }, role),
      fault && html("span", { class: "count alarming", title: fault }, "!"),
    );
  });
  show("list", ...items, more, query !== "" && found.length === 0 && muted("No service matches."));

  byId("details", HTMLElement).hidden = !wanted;
  show("details", ...(focus ? details(focus, overview, endpoints) : missingDetails(title, overview.mesh)));

  const drawn = selection(overview, found, focus);
  // These first, since the drawing is fitted to the room that they leave.
  show("caption", drawn.caption);
  show("legend", ...legend(drawn));
  const room = byId("graph", HTMLElement);
  const ifNone = query ? "No service matches." : "This mesh has no services yet. Add a Dataplane or a MeshService.";
  show("graph", drawn.services.length > 0 ? graph(drawn, focus?.id, rejecting, room) : empty(ifNone));
}

export function render(overview: Overview, query: string, endpoints: EndpointsView | undefined): void {
  const { tab } = place();
  const table = tab === "proxies" ? proxyTable : tab === "diagnostics" ? diagnosticTable : undefined;
  byId("services", HTMLElement).hidden = table !== undefined;
  byId("table", HTMLElement).hidden = !table;
  byId("search", HTMLInputElement).placeholder = `Search ${tab || "services"}`;
  showMeshes(overview.mesh, overview.meshes);
  showTabs(overview);
  show(
    "notice",
    !overview.isDeclared &&
      `Resources name the mesh “${overview.mesh}”, but there is no such Mesh, so its proxies are sent nothing. Add it, or correct their mesh field.`,
  );
  if (!table) return showServices(overview, query, endpoints);
  showTitle(tab === "proxies" ? "Proxies" : "Diagnostics", overview.mesh);
  show("table", ...table(overview, query));
}

/** For a mesh that has yet to load. If the `meshes` that exist are given, it is not one of them. */
export function renderNothing(meshes?: readonly string[]): void {
  const { mesh } = place();
  for (const id of ["services", "table"]) byId(id, HTMLElement).hidden = true;
  show("tabs");
  show("notice", meshes && `There is no mesh “${mesh}”. Choose another above.`);
  showTitle(meshes ? "No such mesh" : "Loading", mesh);
  if (meshes) showMeshes(mesh, meshes);
}
