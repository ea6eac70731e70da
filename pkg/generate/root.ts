// The top of a proxy's configuration: which listeners it has. All the rest follows from those.
import { resolvedDestination } from "../context/destinations.ts";
import { inboundOf } from "../context/mesh-context.ts";
import { resourceOf, resourcesOf, type Reader } from "../context/state.ts";
import { joinedAddress } from "../envoy/bootstrap.ts";
import type { Finding } from "../model/diagnostic.ts";
import {
  DATAPLANE,
  inboundSection,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
} from "../model/kinds/dataplane.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { BROKEN, DEFAULT_MESH, resourceKey, type BrokenSpec, type Resource } from "../model/resource.ts";
import { validated } from "../model/validate.ts";
import { topTargetRef } from "../policy/kind.ts";
import { selectionMiss } from "../policy/select.ts";
import { proxyApplied } from "./applied.ts";
import { addedResources } from "./build.ts";
import type { Socket } from "./drafts.ts";
import { inboundListenerRecipe } from "./inbound.ts";
import { outboundListenerRecipe } from "./outbound.ts";
import { findingsOf, type Piece } from "./piece.ts";
import { inboundProfile, proxyProfile, type Client, type Profile } from "./profile.ts";
import { proxylessPiece } from "./proxyless.ts";
import type { Need } from "./recipe.ts";
import type { Scope } from "./scope.ts";

/** Why a proxy of this mesh and name can be sent nothing. */
export function withholding(reader: Reader, name: string): string | undefined {
  const { mesh } = reader;
  if (resourceOf(reader, { name: BROKEN }, `Mesh/${mesh}`)) return `the Mesh ${JSON.stringify(mesh)} is invalid`;
  // A Mesh that is yet to arrive may turn on security, so its proxies wait for it.
  if (mesh !== DEFAULT_MESH && !resourceOf(reader, MESH, mesh)) return `there is no Mesh ${JSON.stringify(mesh)}`;
  return resourceOf(reader, DATAPLANE, name)
    ? undefined
    : `there is no Dataplane ${JSON.stringify(name)} in mesh ${JSON.stringify(mesh)}`;
}

/** Whether an invalid guard would have applied. One whose target cannot be read is taken to apply everywhere. */
function closes(guard: Resource<BrokenSpec>, dataplane: Dataplane, inbound?: DataplaneInbound): boolean {
  const { value: targetRef, findings } = validated(topTargetRef.optional(), guard.spec.targetRef);
  return findings.length > 0 || selectionMiss({ ...guard, spec: { targetRef } }, dataplane, inbound) === undefined;
}

/** Where the workload listens. Nothing if that is the inbound's own socket, which a listener would forward to itself. */
function workloadSocket({ address, port, serviceAddress, servicePort = port }: DataplaneInbound): Socket | undefined {
  const own = (candidate: string) =>
    servicePort === port && (candidate === address || address === "0.0.0.0" || address === "::");
  const chosen =
    serviceAddress ?? (own(address) && !address.startsWith("127.") && address !== "::1" ? "127.0.0.1" : address);
  return own(chosen) ? undefined : { address: chosen, port: servicePort };
}

/** Gathers a proxy's listeners, and keeps their names and sockets apart. */
class Listeners {
  readonly needs: Need[] = [];
  readonly findings: Finding[] = [];
  readonly #dataplane: Dataplane;
  readonly #taken = new Set<string>();

  constructor(dataplane: Dataplane) {
    this.#dataplane = dataplane;
  }

  warn(list: "inbound" | "outbound", index: number, code: string, message: string): void {
    this.findings.push({
      severity: "warning",
      code,
      message,
      resource: resourceKey(this.#dataplane),
      path: ["networking", list, index],
    });
  }

  /** The listener's name, unless its socket is taken. */
  claim(
    list: "inbound" | "outbound",
    index: number,
    wanted: string,
    socket: Socket,
    transport: string,
  ): string | undefined {
    const address = joinedAddress(socket.address, socket.port);
    if (this.#taken.has(`${transport} ${address}`)) {
      this.warn(
        list,
        index,
        "port-conflict",
        `${address} is already used by this proxy, so this entry has no listener; give it another port`,
      );
      return undefined;
    }
    const name = this.#taken.has(wanted) ? `${wanted}_${address}_${transport.toLowerCase()}` : wanted;
    this.#taken.add(`${transport} ${address}`).add(name);
    return name;
  }
}

function addInbounds(
  scope: Scope,
  dataplane: Dataplane,
  profile: Profile,
  listeners: Listeners,
  isClosed: (inbound: DataplaneInbound) => boolean,
): void {
  for (const [index, inbound] of dataplane.spec.inbounds.entries()) {
    const workload = workloadSocket(inbound);
    // With no outbounds and no servicePort, it is most likely a plain endpoint that has no proxy at all.
    if (!workload && (inbound.servicePort !== undefined || dataplane.spec.outbounds.length > 0)) {
      listeners.warn(
        "inbound",
        index,
        "not-proxied",
        "would forward to itself, so it has no listener and callers reach the workload directly; set a servicePort",
      );
    }
    if (inbound.transport === "UDP") listeners.warn("inbound", index, "unsupported", "UDP is not proxied");
    if (!workload || inbound.transport === "UDP" || inbound.state === "Ignored" || isClosed(inbound)) continue;
    const name = listeners.claim(
      "inbound",
      index,
      `self_inbound_dp_${inboundSection(inbound)}`,
      inbound,
      inbound.transport,
    );
    if (name === undefined) continue;
    const plan = {
      name,
      inbound: inboundOf(scope, dataplane, inbound),
      tags: inboundTags(dataplane, inbound),
      listen: { address: inbound.address, port: inbound.port },
      workload,
    };
    listeners.needs.push({
      recipe: inboundListenerRecipe(scope, plan),
      profile: inboundProfile(scope, profile, dataplane, inbound),
    });
  }
}

function addOutbounds(scope: Scope, dataplane: Dataplane, profile: Profile, listeners: Listeners): void {
  for (const [index, outbound] of dataplane.spec.outbounds.entries()) {
    const destination = resolvedDestination(scope, outbound.backend, dataplane);
    const wanted =
      destination.port === null ? `outbound:${joinedAddress(outbound.address, outbound.port)}` : destination.cluster;
    if (destination.transport === "UDP") {
      listeners.warn("outbound", index, "unsupported", "UDP is not proxied");
      continue;
    }
    const name = listeners.claim("outbound", index, wanted, outbound, destination.transport);
    if (name !== undefined)
      listeners.needs.push({ recipe: outboundListenerRecipe(scope, destination, name, outbound), profile });
  }
}

export function rootPiece(scope: Scope, name: string, client: Client): Piece {
  const withheld = withholding(scope, name);
  const dataplane = resourceOf(scope, DATAPLANE, name);
  if (withheld !== undefined || !dataplane) return { needs: [], findings: [], sources: [], withheld };

  const profile = proxyProfile(scope, dataplane, client);
  if (client.kind === "grpc") return proxylessPiece(scope, dataplane, profile, client);
  const listeners = new Listeners(dataplane);
  let guardFailed = false;
  for (const applied of proxyApplied(scope, profile).filter(({ plugin }) => plugin.definition.proxy?.resources)) {
    const { needs, problems, degraded } = scope.cached(`resources ${applied.key}`, () =>
      addedResources(scope, applied),
    );
    listeners.needs.push(...needs.map((recipe) => ({ recipe, profile })));
    listeners.findings.push(...findingsOf(problems, [applied], resourceKey(dataplane)));
    guardFailed ||= degraded && applied.plugin.definition.guardsTraffic === true;
  }

  const guards = resourcesOf<BrokenSpec>(scope, { name: BROKEN });
  const guardsOutbound = ({ spec }: Resource<BrokenSpec>) =>
    scope.workshop.registry.plugins.some(({ kind, definition }) => kind.name === spec.kind && definition.outbound);
  addInbounds(
    scope,
    dataplane,
    profile,
    listeners,
    (inbound) => guardFailed || guards.some((guard) => closes(guard, dataplane, inbound)),
  );
  if (!guards.some((guard) => guardsOutbound(guard) && closes(guard, dataplane)))
    addOutbounds(scope, dataplane, profile, listeners);
  return { needs: listeners.needs, findings: listeners.findings, sources: [resourceKey(dataplane)] };
}
