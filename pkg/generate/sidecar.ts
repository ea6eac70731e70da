// A sidecar's listeners, from its Dataplane.
import { outboundDestinations } from "../context/destinations.ts";
import { socketKey } from "../context/identities.ts";
import { inboundOf } from "../context/mesh-context.ts";
import type { ResolvedDestination } from "../context/types.ts";
import { joinedAddress } from "../envoy/bootstrap.ts";
import type { Finding } from "../model/diagnostic.ts";
import {
  inboundSection,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
  type DataplaneOutbound,
} from "../model/kinds/dataplane.ts";
import type { Transport } from "../model/protocol.ts";
import { LABELS, resourceKey } from "../model/resource.ts";
import { proxyApplied } from "./applied.ts";
import { addedResources } from "./build.ts";
import { lackOf, UDP_FEATURE } from "./client.ts";
import type { Socket } from "./drafts.ts";
import { closures } from "./guards.ts";
import { inboundListenerRecipe } from "./inbound.ts";
import type { Cell } from "./memo.ts";
import { credentialsOf } from "./mutual-tls.ts";
import { outboundListenerRecipe } from "./outbound.ts";
import { findingsOf, type Piece } from "./piece.ts";
import { inboundProfile, type Client, type Profile } from "./profile.ts";
import type { Need } from "./recipe.ts";
import type { Scope } from "./scope.ts";

type Place = [list: "inbound" | "outbound", index: number];

/** Where the workload listens. Nothing if that is the inbound's own socket, which a listener would forward to itself. */
function workloadSocket({ address, port, serviceAddress, servicePort = port }: DataplaneInbound): Socket | undefined {
  const own = (candidate: string) =>
    servicePort === port && (candidate === address || address === "0.0.0.0" || address === "::");
  const chosen =
    serviceAddress ?? (own(address) && !address.startsWith("127.") && address !== "::1" ? "127.0.0.1" : address);
  return own(chosen) ? undefined : { address: chosen, port: servicePort };
}

interface Plan {
  readonly destination: ResolvedDestination;
  /** The listener's name, unless another has it. */
  readonly wanted: string;
  readonly need: Need;
}

/** Gives an outbound's listeners, which are shared by the proxies that write it alike. */
function outboundPlanner(
  scope: Scope,
  profile: Profile,
  dataplane: Dataplane,
): (outbound: DataplaneOutbound) => Plan[] {
  const { labels } = dataplane;
  // This says all that is read of the Dataplane.
  const key = `plans ${profile.key} ${JSON.stringify([labels[LABELS.namespace], labels[LABELS.kumaZone]])}`;
  const plans = (outbound: DataplaneOutbound) =>
    outboundDestinations(scope, outbound.backend, { labels }).map((destination) => {
      const wanted =
        destination.port === null ? `outbound:${joinedAddress(outbound.address, outbound.port)}` : destination.cluster;
      const need: Need = { recipe: outboundListenerRecipe(scope, destination, wanted, outbound), profile };
      return { destination, wanted, need };
    });
  // Looking a cell up by its key would be a quarter of the cost of a sidecar's root.
  const known = scope.cached(key, () => new WeakMap<DataplaneOutbound, Cell<Plan[]>>());
  return (outbound) => {
    let cell = known.get(outbound);
    if (!cell || cell.dropped)
      known.set(outbound, (cell = scope.cell(`${key} ${JSON.stringify(outbound)}`, () => plans(outbound))));
    return scope.workshop.memo.read(cell);
  };
}

class Sidecar {
  readonly needs: Need[] = [];
  readonly findings: Finding[] = [];
  readonly failedAdders: string[] = [];
  readonly #scope: Scope;
  readonly #dataplane: Dataplane;
  readonly #profile: Profile;
  readonly #client: Client;
  /** Listeners' names and sockets. */
  readonly #taken = new Set<string>();

  constructor(scope: Scope, dataplane: Dataplane, profile: Profile, client: Client) {
    this.#scope = scope;
    this.#dataplane = dataplane;
    this.#profile = profile;
    this.#client = client;
  }

  /** Returns whether a plugin that guards traffic failed to add its own. */
  addPluginResources(): boolean {
    const [scope, profile] = [this.#scope, this.#profile];
    let guardFailed = false;
    for (const applied of proxyApplied(scope, profile).filter(({ plugin }) => plugin.definition.proxy?.resources)) {
      const { needs, problems, degraded } = scope.cached(`resources ${applied.key}`, () =>
        addedResources(scope, applied),
      );
      this.needs.push(...needs.map((recipe) => ({ recipe, profile })));
      this.findings.push(...findingsOf(problems, [applied], resourceKey(this.#dataplane)));
      if (degraded && !applied.plugin.definition.guardsTraffic) this.failedAdders.push(applied.plugin.kind.name);
      guardFailed ||= degraded && applied.plugin.definition.guardsTraffic === true;
    }
    return guardFailed;
  }

  addInbounds(isClosed: (inbound: DataplaneInbound) => boolean): void {
    const [scope, dataplane] = [this.#scope, this.#dataplane];
    const identity = scope.get("identities", dataplane.name);
    for (const [index, inbound] of dataplane.spec.inbounds.entries()) {
      const workload = workloadSocket(inbound);
      // With no outbounds and no servicePort, it is most likely a plain endpoint that has no proxy at all.
      if (!workload && (identity || inbound.servicePort !== undefined || dataplane.spec.outbounds.length > 0)) {
        const message =
          "would forward to itself, so it has no listener and callers reach the workload directly; set a servicePort";
        this.#warn(["inbound", index], "not-proxied", message);
      }
      if (!workload || inbound.state === "Ignored" || isClosed(inbound)) continue;
      const mode = identity?.inbounds[socketKey(inbound)]?.mode;
      if (mode && inbound.transport === "UDP") {
        const outcome =
          mode === "strict"
            ? "so it is closed; make it permissive with a MeshTLS"
            : "so anyone may send to it; make it strict";
        this.#warn(
          ["inbound", index],
          "plaintext",
          `is UDP, which can have neither mutual TLS nor permissions, ${outcome} if that is not what you want`,
        );
      }
      const canSecure = inbound.transport === "TCP" && this.#profile.secured;
      if (mode === "strict" && !canSecure) continue;
      const name = this.#claim(
        ["inbound", index],
        `self_inbound_dp_${inboundSection(inbound)}`,
        inbound,
        inbound.transport,
      );
      if (name === undefined) continue;
      const plan = {
        name,
        inbound: Object.freeze(
          Object.assign({}, inboundOf(scope, dataplane, inbound), !canSecure && { tls: "off" as const }),
        ),
        tags: inboundTags(dataplane, inbound),
        listen: { address: inbound.address, port: inbound.port },
        workload,
      };
      this.needs.push({
        recipe: inboundListenerRecipe(scope, plan),
        profile: inboundProfile(scope, this.#profile, dataplane, inbound),
      });
    }
  }

  addOutbounds(): void {
    const [scope, profile, dataplane] = [this.#scope, this.#profile, this.#dataplane];
    const plansOf = outboundPlanner(scope, profile, dataplane);
    for (const [index, outbound] of dataplane.spec.outbounds.entries()) {
      for (const { destination, wanted, need } of plansOf(outbound)) {
        const name = this.#claim(["outbound", index], wanted, outbound, destination.transport);
        if (name === wanted) this.needs.push(need);
        else if (name !== undefined)
          this.needs.push({ recipe: outboundListenerRecipe(scope, destination, name, outbound), profile });
      }
    }
  }

  #warn(place: Place, code: string, message: string): undefined {
    this.findings.push({
      severity: "warning",
      code,
      message,
      resource: resourceKey(this.#dataplane),
      path: ["networking", ...place],
    });
    return undefined;
  }

  /** The listener's name, if it can have the socket. */
  #claim(place: Place, wanted: string, socket: Socket, transport: Transport): string | undefined {
    const address = joinedAddress(socket.address, socket.port);
    if (transport === "UDP" && this.#client.missing?.includes(UDP_FEATURE)) {
      return this.#warn(
        place,
        "missing-feature",
        `has no UDP listener, since the proxy lacks ${lackOf(this.#scope.workshop.registry, UDP_FEATURE)}; run a full build of Envoy`,
      );
    }
    if (this.#taken.has(`${transport} ${address}`)) {
      return this.#warn(
        place,
        "port-conflict",
        `${address} is already used by this proxy, so this entry has no listener; give it another port`,
      );
    }
    // A UDP listener's name does not depend on whether it has a TCP twin, which may come and go.
    const own = transport === "UDP" && !wanted.endsWith("_udp") ? `${wanted}_udp` : wanted;
    const name = this.#taken.has(own) ? `${own}_${address}` : own;
    this.#taken.add(`${transport} ${address}`).add(name);
    return name;
  }
}

export function sidecarPiece(scope: Scope, dataplane: Dataplane, profile: Profile, client: Client): Piece {
  const closed = closures(scope, dataplane, profile);
  const sidecar = new Sidecar(scope, dataplane, profile, client);
  const guardFailed = sidecar.addPluginResources();
  sidecar.addInbounds((inbound) => guardFailed || closed.inbound(inbound));
  if (!guardFailed && !closed.outbounds) sidecar.addOutbounds();
  const { identity, secrets, findings } = credentialsOf(scope, dataplane);
  return {
    needs: [...secrets.map((recipe) => ({ recipe, profile })), ...sidecar.needs],
    findings: [...sidecar.findings, ...closed.findings, ...findings],
    tlsIdentity: profile.secured ? identity?.fingerprint : undefined,
    failedAdders: sidecar.failedAdders,
    sources: [resourceKey(dataplane)],
  };
}
