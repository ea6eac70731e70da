// The top of a proxy's configuration, by what kind of proxy it is. All the rest follows from its listeners.
import { resourceOf, type Reader } from "../context/state.ts";
import { DATAPLANE } from "../model/kinds/dataplane.ts";
import { LOAD_BALANCER } from "../model/kinds/load-balancer.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { BROKEN, DEFAULT_MESH, resourceKey } from "../model/resource.ts";
import { loadBalancerPiece } from "./load-balancer.ts";
import type { Piece } from "./piece.ts";
import { proxyProfile, type Client } from "./profile.ts";
import { proxylessPiece } from "./proxyless.ts";
import type { Scope } from "./scope.ts";
import { sidecarPiece } from "./sidecar.ts";

/** Why a proxy of this mesh and name can be sent nothing. */
function withholding(reader: Reader, name: string): string | undefined {
  const { mesh } = reader;
  if (resourceOf(reader, { name: BROKEN }, `Mesh/${mesh}`)) return `the Mesh ${JSON.stringify(mesh)} is invalid`;
  // A Mesh that is yet to arrive may turn on security, so its proxies wait for it.
  if (mesh !== DEFAULT_MESH && !resourceOf(reader, MESH, mesh)) return `there is no Mesh ${JSON.stringify(mesh)}`;
  if (resourceOf(reader, DATAPLANE, name) ?? resourceOf(reader, LOAD_BALANCER, name)) return undefined;
  return `there is no Dataplane ${JSON.stringify(name)} in mesh ${JSON.stringify(mesh)}, nor a LoadBalancer`;
}

export function rootPiece(scope: Scope, name: string, client: Client): Piece {
  const withheld = withholding(scope, name);
  const [dataplane, balancer] = [resourceOf(scope, DATAPLANE, name), resourceOf(scope, LOAD_BALANCER, name)];
  if (withheld === undefined && balancer && !dataplane) return loadBalancerPiece(scope, balancer, client);
  if (withheld !== undefined || !dataplane) return { needs: [], findings: [], sources: [], withheld };

  const profile = proxyProfile(scope, dataplane, client);
  const piece = (client.kind === "grpc" ? proxylessPiece : sidecarPiece)(scope, dataplane, profile, client);
  if (!balancer) return piece;
  const message = "has the name of a Dataplane, so no proxy can connect as it; rename one of them";
  return {
    ...piece,
    findings: [...piece.findings, { severity: "error", code: "duplicate", resource: resourceKey(balancer), message }],
  };
}
