// Kuma's route for the names that HostnameGenerators give a service.
import { Hono } from "hono";
import { generatedResource } from "../../context/generated.ts";
import { meshState } from "../../context/state.ts";
import { hostnamesOf, kumaLabels } from "../../context/tables/hostnames.ts";
import { serviceId, type ServiceKind } from "../../context/types.ts";
import { quoted } from "../../model/diagnostic.ts";
import { LABELS } from "../../model/resource.ts";
import type { ApiContext } from "../context.ts";
import { ApiError } from "../errors.ts";

const KINDS = new Map<string, ServiceKind>([
  ["meshservices", "MeshService"],
  ["meshexternalservices", "MeshExternalService"],
]);

export function hostnameRoutes({ internals }: ApiContext): Hono {
  return new Hono().get("/meshes/:mesh/:path/:name/_hostnames", (c) => {
    const { mesh, path, name } = c.req.param();
    const [state, kind] = [meshState(internals.store.snapshot, mesh), KINDS.get(path)];
    if (!kind) throw new ApiError(400, `${quoted(path)} have no host names; ask for ${[...KINDS.keys()].join(" or ")}`);
    const service =
      state.get("services", serviceId(kind, name)) ??
      (generatedResource(state, kind, name) && state.get("services", serviceId("Tag", name)));
    if (!service)
      throw new ApiError(404, `${kind}/${mesh}/${name} does not exist or is invalid; check its mesh and name`);
    const generated = state.get("generatedNames", serviceId(service.kind, name)) ?? [];
    const zones = [{ name: kumaLabels(mesh, service)?.[LABELS.kumaZone] }];
    const items = hostnamesOf(state, service)
      .filter((hostname) => generated.some((each) => "hostname" in each && each.hostname === hostname))
      .toSorted()
      .map((hostname) => ({ hostname, zones }));
    return c.json({ total: items.length, items });
  });
}
