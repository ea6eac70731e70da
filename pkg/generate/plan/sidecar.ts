// A sidecar's plan, from its Dataplane.
import { outboundDestinations } from "../../context/destinations.ts";
import { inboundOf } from "../../context/mesh-context.ts";
import { socketKey } from "../../context/tables/identities.ts";
import { inboundSockets, isLoopbackIp } from "../../context/tables/sidecars.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import type { Derivation } from "../../incremental/graph.ts";
import type { Capture } from "../../model/capture.ts";
import type { Finding } from "../../model/diagnostic.ts";
import {
  inboundSection,
  inboundsOnSocket,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
  type DataplaneOutbound,
} from "../../model/kinds/dataplane.ts";
import type { Transport } from "../../model/protocol.ts";
import { LABELS, resourceKey } from "../../model/resource.ts";
import type { Sidecar } from "../../policy/hooks.ts";
import { kept, NONE } from "../../util/lists.ts";
import { additionsOf, findingsOf } from "../hooks/build.ts";
import type { Scope } from "../scope.ts";
import { capturePlans } from "./capture.ts";
import { captureOf, lackOf, UDP_FEATURE, type Client } from "./client.ts";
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
import { listenerName, outboundsAwayFrom, reachOf, withUdpSuffix } from "./virtual-outbounds.ts";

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
  readonly #capture: Capture;
  /** Listeners' names and sockets. */
  readonly #taken = new Set<string>();

  constructor(scope: Scope, dataplane: Dataplane, proxyClass: ProxyClass, client: Client, capture: Capture) {
    this.#scope = scope;
    this.#dataplane = dataplane;
    this.#proxyClass = proxyClass;
    this.#client = client;
    this.#capture = capture;
    for (const host of ["127.0.0.1", "[::1]"]) this.#taken.add(`TCP ${host}:${capture.outboundPort}`);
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
      if (definition.proxy?.passthrough && !this.#capture.outboundPort) {
        const message = `${kind.name} has no effect on a proxy whose outbound traffic is not captured; give its Dataplane a transparentProxying.redirectPortOutbound`;
        const problem = { kind: kind.name, severity: "warning", code: "no-effect", message } as const;
        this.findings.push(...findingsOf([problem], [policy], resourceKey(this.#dataplane)));
      }
    }
    return guardFailed;
  }

  addInbounds(isClosed: (inbound: DataplaneInbound) => boolean): void {
    const [scope, dataplane] = [this.#scope, this.#dataplane];
    const identity = scope.get("identities", dataplane.name);
    for (const [index, inbound] of dataplane.spec.inbounds.entries()) {
      // A Pod's inbound that serves no Service only carries an identity.
      if (inbound.servicePorts?.length === 0 || inboundsOnSocket(dataplane, inbound)[0] !== inbound) continue;
      const sockets = inboundSockets(dataplane, inbound, this.#capture);
      // With no outbounds and no servicePort, it is most likely a plain endpoint that has no proxy at all.
      if (!sockets && (identity || inbound.servicePort !== undefined || dataplane.spec.outbounds.length > 0)) {
        const message =
          "would forward to itself, so it has no listener and callers reach the workload directly; set a servicePort";
        this.#warn(["inbound", index], "not-proxied", message);
      }
      if (!sockets || inbound.state === "Ignored" || isClosed(inbound)) continue;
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
        sockets.listen,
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
        ...sockets,
        proxyClass: inboundClassOf(scope, this.#proxyClass, dataplane, inbound),
      });
    }
  }

  addOutbounds(isClosed: boolean): void {
    const { outbounds, transparent } = this.#dataplane.spec;
    const plansOf = outboundPlanner(this.#scope, this.#dataplane);
    if (transparent && !isClosed) this.outbounds.push(...outboundsAwayFrom(this.#scope, this.#dataplane.spec.address));
    for (const [index, outbound] of outbounds.entries()) {
      for (const plan of plansOf(outbound)) {
        const { listen, destination } = plan;
        // The listener at the service's virtual IP has the service's name.
        const hasVirtual = destination.transport === "TCP" ? transparent : this.#capture.outboundPort !== undefined;
        const isTaken = hasVirtual && plan.name === destination.cluster;
        const name = isClosed
          ? undefined
          : this.#claim(["outbound", index], plan.name, listen, destination.transport, isTaken);
        if (name === undefined) this.closed.push(plan);
        else this.outbounds.push(this.#confined(name === plan.name ? plan : outboundPlan(name, listen, destination)));
      }
    }
  }

  /** Envoy hands a captured connection to the listener for its address, so a stranger could reach an outbound one. */
  #confined(plan: OutboundPlan): OutboundPlan {
    if (!this.#capture.inboundPort || isLoopbackIp(plan.listen.address)) return plan;
    const callers = [...new Set([this.#dataplane.spec.address, plan.listen.address])];
    return { ...plan, key: `${plan.key} ${callers.join()}`, callers };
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
    const own = transport === "UDP" ? withUdpSuffix(wanted) : wanted;
    const name = this.#taken.has(own) || isTaken ? `${own}_${address}` : own;
    this.#taken.add(`${transport} ${address}`).add(name);
    return name;
  }
}

export function planSidecar(scope: Scope, dataplane: Dataplane, client: Client): ProxyPlan {
  const { identity, certificate, findings } = credentialsOf(scope, dataplane);
  const capture = captureOf(dataplane, client.capture);
  const { reach, findings: ofReach } = reachOf(scope, dataplane);
  // Only the capture rules can bring datagrams to the listeners of virtual IPs.
  const missing =
    reach.length > 0 && !capture.outboundPort ? [...(client.missing ?? NONE), UDP_FEATURE] : client.missing;
  const proxyClass = classOf(scope, dataplane, { ...client, missing }, certificate !== undefined);
  const guards = closuresOf(scope, dataplane, proxyClass);
  const planner = new SidecarPlanner(scope, dataplane, proxyClass, client, capture);
  const guardFailed = planner.addPluginResources();
  planner.addInbounds((inbound) => guardFailed || guards.inbound(inbound));
  planner.addOutbounds(guardFailed || guards.outbounds);
  const closed = { inbound: guardFailed || guards.inbound(), outbound: guardFailed || guards.passthrough };
  return {
    proxyClass,
    certificate,
    tlsIdentity: certificate && identity?.fingerprint,
    additions: kept(planner.additions),
    captures: kept(capturePlans(scope, dataplane, capture, closed)),
    inbounds: kept(planner.inbounds),
    outbounds: kept(planner.outbounds),
    reach: guardFailed || guards.outbounds ? NONE : reach,
    hasNameTable: client.wantsNames && dataplane.spec.transparent,
    closed: kept(planner.closed),
    findings: kept([...planner.findings, ...guards.findings, ...findings, ...ofReach]),
  };
}
