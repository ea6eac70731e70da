// Kuma's inspect routes.
import { Hono, type Context } from "hono";
import { meshState, resourceOf, resourcesOf, type Reader } from "../../context/state.ts";
import { candidateDataplanes, servesPort } from "../../context/tables/selection.ts";
import { compareText } from "../../model/diagnostic.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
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
import { withoutKeys } from "../../inspect/redact.ts";
import { shownMeta } from "../views.ts";

const DATAPLANE = "/meshes/:mesh/dataplanes/:name";

function required<Spec>(reader: Reader, kind: Kind<Spec>, name: string): Resource<Spec> {
  const resource = resourceOf(reader, kind, name);
  if (resource) return resource;
  throw new ApiError(404, `${kind.name}/${reader.mesh}/${name} does not exist or is invalid; check its mesh and name`);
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

  const listed = (c: Context, dataplanes: readonly Dataplane[]) => {
    const wanted = dataplanes.filter(({ name }) => name.includes(c.req.query("name") ?? ""));
    const sorted = wanted.toSorted((a, b) => compareText(a.name, b.name));
    const { total, items } = page(c.req, sorted, (dataplane) => {
      const { kind: type, mesh, name, labels } = shownMeta(internals, dataplane);
      return { type, mesh, name, labels };
    });
    return c.json({ total, items });
  };
  app.get("/meshes/:mesh/meshservices/:name/_dataplanes", (c) => {
    const state = meshState(store.snapshot, c.req.param("mesh"));
    const service = required(state, MESH_SERVICE, c.req.param("name"));
    const serves = (dataplane: Dataplane) =>
      service.spec.ports.some((port) =>
        dataplane.spec.inbounds.some((each) => servesPort(service, port, dataplane, each)),
      );
    return listed(c, candidateDataplanes(state, service).filter(serves));
  });
  app.get("/meshes/:mesh/:kind/:name/_resources/dataplanes", (c) => {
    const state = meshState(store.snapshot, c.req.param("mesh"));
    const { name } = kindAt(internals, c.req.param("kind"), "Mesh");
    const plugin = store.registry.plugins.find(({ kind }) => kind.name === name);
    if (!plugin) throw new ApiError(400, `${name} is not a policy, so it selects no Dataplane`);
    return listed(c, reachedBy(state, store.registry, required(state, plugin.kind, c.req.param("name"))));
  });
  return app;
}
