// A proxy's plan, by what kind of proxy it is. Serving, `render`, `explain`, `diff` and the page all start from it.
import { isDeepStrictEqual } from "node:util";
import { resourceOf, type Reader } from "../../context/state.ts";
import type { Derivation } from "../../incremental/graph.ts";
import { DATAPLANE } from "../../model/kinds/dataplane.ts";
import { LOAD_BALANCER } from "../../model/kinds/load-balancer.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { BROKEN, DEFAULT_MESH, resourceKey } from "../../model/resource.ts";
import type { Scope } from "../scope.ts";
import type { Client } from "./client.ts";
import { planGrpcClient } from "./grpc-client.ts";
import { planLoadBalancer } from "./load-balancer.ts";
import { planSidecar } from "./sidecar.ts";
import { EMPTY_PLAN, type ProxyPlan } from "./types.ts";

/** Splits `<mesh>.<name>`. A mesh's name has no dot; a proxy's may. */
export function parsedProxyId(id: string): { mesh: string; name: string } {
  const dot = id.indexOf(".");
  return dot === -1 ? { mesh: id, name: "" } : { mesh: id.slice(0, dot), name: id.slice(dot + 1) };
}

/** Why no proxy of the mesh can be sent anything. */
function meshFault(reader: Reader): string | undefined {
  const { mesh } = reader;
  if (resourceOf(reader, { name: BROKEN }, `Mesh/${mesh}`)) return `the Mesh ${JSON.stringify(mesh)} is invalid`;
  // A Mesh that is yet to arrive may turn on security, so its proxies wait for it.
  return mesh === DEFAULT_MESH || resourceOf(reader, MESH, mesh)
    ? undefined
    : `there is no Mesh ${JSON.stringify(mesh)}`;
}

function planProxy(scope: Scope, name: string, client: Client): ProxyPlan {
  const withheld = meshFault(scope);
  if (withheld !== undefined) return { ...EMPTY_PLAN, withheld };
  const [dataplane, balancer] = [resourceOf(scope, DATAPLANE, name), resourceOf(scope, LOAD_BALANCER, name)];
  if (!dataplane) {
    const missing = `there is no Dataplane ${JSON.stringify(name)} in mesh ${JSON.stringify(scope.mesh)}, nor a LoadBalancer`;
    return balancer ? planLoadBalancer(scope, balancer, client) : { ...EMPTY_PLAN, withheld: missing };
  }
  const plan = (client.kind === "grpc" ? planGrpcClient : planSidecar)(scope, dataplane, client);
  if (!balancer) return plan;
  const message = "has the name of a Dataplane, so no proxy can connect as it; rename one of them";
  return {
    ...plan,
    findings: [...plan.findings, { severity: "error", code: "duplicate", resource: resourceKey(balancer), message }],
  };
}

export const planOf = (scope: Scope, name: string, client: Client): Derivation<ProxyPlan> =>
  scope.derivation(`plan ${JSON.stringify([name, client])}`, () => planProxy(scope, name, client), isDeepStrictEqual);
