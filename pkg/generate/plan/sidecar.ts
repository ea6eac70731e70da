// A sidecar's plan, from its Dataplane.
import { outboundDestinations } from "../../context/destinations.ts";
import { inboundOf } from "../../context/mesh-context.ts";
import { socketKey } from "../../context/tables/identities.ts";
import { workloadSocket } from "../../context/tables/sidecars.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import type { Derivation } from "../../incremental/graph.ts";
import type { Finding } from "../../model/diagnostic.ts";
import {
  inboundSection,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
  type DataplaneOutbound,
} from "../../model/kinds/dataplane.ts";
import type { Transport } from "../../model/protocol.ts";
import { LABELS, resourceKey } from "../../model/resource.ts";
import type { Sidecar } from "../../policy/hooks.ts";
import { kept } from "../../util/lists.ts";
import { additionsOf, findingsOf } from "../hooks/build.ts";
import type { Scope } from "../scope.ts";
import { lackOf, UDP_FEATURE, type Client } from "./client.ts";
import { credentialsOf } from "./credentials.ts";
import { proxyPolicies } from "./effective-policies.ts";
import { closuresOf } from "./guards.ts";
import { classOf, inboundClassOf, sidecarOf, type ProxyClass } from "./proxy-class.ts";
import {
  outboundPlan,
  type AdditionsPlan,
  type InboundPlan,
  type OutboundPlan,
  type ProxyPlan,
  type Socket,
} from "./types.ts";
import { listenerName } from "./virtual-outbounds.ts";

type Place = [list: "inbound" | "outbound", index: number];

/** Gives the plans for an entry of the `outbound` list, which are shared by all the proxies that write it alike. */
function outboundPlanner(scope: Scope, { labels }: Dataplane): (outbound: DataplaneOutbound) => OutboundPlan[] {
  // A reference is resolved in the Dataplane's namespace and zone, and nothing else of the Dataplane matters.
  const key = `outbounds ${JSON.stringify([labels[LABELS.namespace], labels[LABELS.kumaZone]])}`;
  const plans = (outbound: DataplaneOutbound) =>
    outboundDestinations(scope, outbound.backend, { labels }).map((destination) =>
      outboundPlan(listenerName(destination, outbound), outbound, destination),
    );
  // Making a key for each entry would be a quarter of the cost of a plan.
  const known = scope.cached(key, () => new WeakMap<DataplaneOutbound, Derivation<OutboundPlan[]>>());
  return (outbound) => {
    let derivation = known.get(outbound);
    if (!derivation?.table)
      known.set(outbound, (derivation = scope.derivation(`${key} ${JSON.stringify(outbound)}`, () => plans(outbound))));
    return scope.environment.graph.read(derivation);
  };
}

class SidecarPlanner {
  readonly additions: AdditionsPlan[] = [];
  readonly inbounds: InboundPlan[] = [];
  readonly outbounds: OutboundPlan[] = [];
  readonly closed: OutboundPlan[] = [];
  readonly findings: Finding[] = [];
  readonly #scope: Scope;
  readonly #dataplane: Dataplane;
  readonly #proxyClass: ProxyClass;
  readonly #client: Client;
  /** Listeners' names and sockets. */
  readonly #taken = new Set<string>();

  constructor(scope: Scope, dataplane: Dataplane, proxyClass: ProxyClass, client: Client) {
    this.#scope = scope;
    this.#dataplane = dataplane;
    this.#proxyClass = proxyClass;
    this.#client = client;
  }

  /** Returns whether a plugin that guards traffic failed to add its own. */
  addPluginResources(): boolean {
    let guardFailed = false;
    for (const policy of proxyPolicies(this.#scope, this.#proxyClass)) {
      const { kind, definition } = policy.plugin;
      const add = (sidecar?: Sidecar) => {
        const { problems, degraded } = this.#scope.environment.graph.read(additionsOf(this.#scope, policy, sidecar));
        this.findings.push(...findingsOf(problems, [policy], resourceKey(this.#dataplane)));
        if (degraded && definition.guardsTraffic) guardFailed = true;
        else this.additions.push({ role: "additions", kind: kind.name, sidecar });
      };
      if (definition.proxy?.resources) add();
      if (definition.proxy?.ownResources) add(sidecarOf(this.#dataplane, this.#client));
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
      const canSecure = inbound.transport === "TCP" && this.#proxyClass.secured;
      if (mode === "strict" && !canSecure) continue;
      const name = this.#claim(
        ["inbound", index],
        `self_inbound_dp_${inboundSection(inbound)}`,
        inbound,
        inbound.transport,
      );
      if (name === undefined) continue;
      this.inbounds.push({
        role: "inbound",
        index,
        name,
        inbound: Object.freeze(
          Object.assign({}, inboundOf(scope, dataplane, inbound), !canSecure && { tls: "off" as const }),
        ),
        tags: inboundTags(dataplane, inbound),
        listen: { address: inbound.address, port: inbound.port },
        workload,
        proxyClass: inboundClassOf(scope, this.#proxyClass, dataplane, inbound),
      });
    }
  }

  addOutbounds(isClosed: boolean): void {
    const { outbounds, transparent } = this.#dataplane.spec;
    const plansOf = outboundPlanner(this.#scope, this.#dataplane);
    for (const [index, outbound] of outbounds.entries()) {
      for (const plan of plansOf(outbound)) {
        const { listen, destination } = plan;
        // The listener at the service's virtual IP has the service's name.
        const isTaken = transparent && destination.transport === "TCP" && plan.name === destination.cluster;
        const name = isClosed
          ? undefined
          : this.#claim(["outbound", index], plan.name, listen, destination.transport, isTaken);
        if (name === undefined) this.closed.push(plan);
        else this.outbounds.push(name === plan.name ? plan : outboundPlan(name, listen, destination));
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
  #claim(place: Place, wanted: string, socket: Socket, transport: Transport, isTaken = false): string | undefined {
    const address = joinedAddress(socket.address, socket.port);
    if (transport === "UDP" && this.#client.missing?.includes(UDP_FEATURE)) {
      return this.#warn(
        place,
        "missing-feature",
        `has no UDP listener, since the proxy lacks ${lackOf(this.#scope.environment.registry, UDP_FEATURE)}; run a full build of Envoy`,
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
    const name = this.#taken.has(own) || isTaken ? `${own}_${address}` : own;
    this.#taken.add(`${transport} ${address}`).add(name);
    return name;
  }
}

export function planSidecar(scope: Scope, dataplane: Dataplane, client: Client): ProxyPlan {
  const { identity, certificate, findings } = credentialsOf(scope, dataplane);
  const proxyClass = classOf(scope, dataplane, client, certificate !== undefined);
  const guards = closuresOf(scope, dataplane, proxyClass);
  const planner = new SidecarPlanner(scope, dataplane, proxyClass, client);
  const guardFailed = planner.addPluginResources();
  planner.addInbounds((inbound) => guardFailed || guards.inbound(inbound));
  planner.addOutbounds(guardFailed || guards.outbounds);
  return {
    proxyClass,
    certificate,
    tlsIdentity: certificate && identity?.fingerprint,
    additions: kept(planner.additions),
    inbounds: kept(planner.inbounds),
    outbounds: kept(planner.outbounds),
    everyService: dataplane.spec.transparent && !guardFailed && !guards.outbounds,
    hasNameTable: client.wantsNames && dataplane.spec.transparent,
    closed: kept(planner.closed),
    findings: kept([...planner.findings, ...guards.findings, ...findings]),
  };
}
