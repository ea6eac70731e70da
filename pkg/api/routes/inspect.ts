// Kuma's inspect routes.
import { Hono, type Context } from "hono";
import { meshState, resourceOf, resourcesOf, type Reader } from "../../context/state.ts";
import { selectedDataplanesOf } from "../../context/tables/selection.ts";
import type { Internals } from "../../control-plane/internals.ts";
import { withoutKeys } from "../../inspect/redact.ts";
import { compareText } from "../../model/diagnostic.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import { MESH_SERVICE } from "../../model/kinds/services.ts";
import { refersTo } from "../../model/references.ts";
import type { Kind, Resource } from "../../model/resource.ts";
import type { Policy } from "../../policy/kind.ts";
import { selectionMiss } from "../../policy/match/select.ts";
import { selectedDataplanes } from "../../policy/match/selected.ts";
import type { Registry } from "../../policy/registry.ts";
import type { ApiContext } from "../context.ts";
import { ApiError } from "../errors.ts";
import { Inspection } from "../inspection.ts";
import { kindAt } from "../kinds.ts";
import { page } from "../pages.ts";
import { definitionOf } from "../reading/listing.ts";
import { proxyConfig } from "../reading/proxy-config.ts";
import { shownMeta } from "../views.ts";
import { aboutProxy } from "./operations.ts";

const DATAPLANE = "/meshes/:mesh/dataplanes/:name";
/** How Kuma 2.14's older routes mark a proxy that is not a built-in gateway. */
const SIDECAR = "SidecarDataplane";

function required<Spec>(reader: Reader, kind: Kind<Spec>, name: string): Resource<Spec> {
  const resource = resourceOf(reader, kind, name);
  if (resource) return resource;
  throw new ApiError(404, `${kind.name}/${reader.mesh}/${name} does not exist or is invalid; check its mesh and name`);
}

/** A generated one is in no snapshot. */
function serviceInForce(internals: Internals, reader: Reader, name: string) {
  const { resource } = definitionOf(internals, `${MESH_SERVICE.name}/${reader.mesh}/${name}`).parsed;
  return isKind(MESH_SERVICE, resource) ? resource : required(reader, MESH_SERVICE, name);
}

/** One aimed at a route applies wherever that route does. */
function reachedBy(reader: Reader, { plugins }: Registry, policy: Policy): Dataplane[] {
  const ref = policy.spec.targetRef;
  const route = plugins.find(({ kind }) => kind.name === ref?.kind);
  const selectors =
    ref && route ? resourcesOf(reader, route.kind).filter((each) => refersTo(ref, policy, each)) : [policy];
  const selected = new Set(selectors.flatMap((each) => [...selectedDataplanes(reader, each)]));
  return [...selected].filter((dataplane) => selectionMiss(policy, dataplane) === undefined);
}

export function inspectRoutes({ internals }: ApiContext): Hono {
  const { store } = internals;
  const app = new Hono();
  const inspecting = (path: string, answer: (inspection: Inspection, named: Record<string, string>) => object) =>
    app.get(DATAPLANE + path, ({ req }) => {
      const named: Record<string, string> = req.param();
      return Response.json(withoutKeys(answer(new Inspection(internals, named.mesh ?? "", named.name ?? ""), named)));
    });
  inspecting("/_layout", (of) => of.layout());
  inspecting("/_policies", (of) => ({ policies: of.proxyPolicies() }));
  inspecting("/_inbounds/:kri/_policies", (of, { kri = "" }) => ({ policies: of.inboundPolicies(kri) }));
  inspecting("/_outbounds/:kri/_routes", (of, { kri = "" }) => ({ routes: of.routes(kri) }));
  for (const path of ["/_outbounds/:kri/_policies", "/_outbounds/:kri/_routes/:route/_policies"])
    inspecting(path, (of, { kri = "", route }) => ({ policies: of.outboundPolicies(kri, route) }));
  inspecting("/policies", (of) => {
    const items = of.attachments();
    return { kind: SIDECAR, total: items.length, items };
  });
  app.get(`${DATAPLANE}/_config`, ({ req }) => {
    const { mesh, name } = req.param();
    definitionOf(internals, `Dataplane/${mesh}/${name}`);
    return aboutProxy(proxyConfig(internals, `${mesh}.${name}`, req.query()));
  });

  /** The Dataplanes that a policy or a MeshService selects, in order of name. */
  const selected = ({ req }: Context, path = req.param("kind") ?? "") => {
    const { mesh = "", name = "" } = req.param();
    const [state, kind] = [meshState(store.snapshot, mesh), kindAt(internals, path, "Mesh").name];
    const plugin = store.registry.plugins.find((each) => each.kind.name === kind);
    if (!plugin && kind !== MESH_SERVICE.name)
      throw new ApiError(400, `${kind} is neither a policy nor a MeshService, so it selects no Dataplane`);
    const dataplanes = plugin
      ? reachedBy(state, store.registry, required(state, plugin.kind, name))
      : selectedDataplanesOf(state, serviceInForce(internals, state, name));
    const wanted = dataplanes.filter((each) => each.name.includes(req.query("name") ?? ""));
    return wanted.toSorted((a, b) => compareText(a.name, b.name));
  };
  const listed = (c: Context, dataplanes: readonly Dataplane[]) =>
    c.json(
      page(c.req, dataplanes, (dataplane) => {
        const { kind: type, mesh, name, labels } = shownMeta(internals, dataplane);
        return { type, mesh, name, labels };
      }),
    );
  app.get("/meshes/:mesh/meshservices/:name/_dataplanes", (c) => listed(c, selected(c, "meshservices")));
  app.get("/meshes/:mesh/:kind/:name/_resources/dataplanes", (c) => listed(c, selected(c)));
  app.get("/meshes/:mesh/:kind/:name/dataplanes", (c) => {
    const attachments = [{ type: "dataplane" }];
    const items = selected(c).map(({ mesh, name }) => ({ kind: SIDECAR, dataplane: { mesh, name }, attachments }));
    return c.json({ total: items.length, items });
  });
  return app;
}
