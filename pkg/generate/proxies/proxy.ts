import type { ResourceType } from "../../envoy/types.ts";
import type { Derivation, Watcher } from "../../incremental/graph.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { kept, NONE } from "../../util/lists.ts";
import type { Steps } from "../../util/steps.ts";
import { Layer } from "../../xds/layer.ts";
import { NO_RESOURCES, ResourceSet, type Readiness, type Resources } from "../../xds/resource-set.ts";
import type { Client } from "../plan/client.ts";
import { parsedProxyId, planOf } from "../plan/plan.ts";
import { NO_CLASS } from "../plan/proxy-class.ts";
import { EMPTY_PLAN, type ProxyPlan } from "../plan/types.ts";
import type { Environment, Scope } from "../scope.ts";
import { ConfigLayer, type LayerHost, type LayerUser } from "./config-layer.ts";
import { NodeWalk } from "./config-node.ts";
import { groupOf } from "./groups.ts";
import type { SharedLayers } from "./shared-layers.ts";

/** What a proxy needs from its generator. */
export interface ProxyHost extends LayerHost {
  readonly environment: Environment;
  readonly layers: SharedLayers;
  /** Has the proxy updated in the current round. */
  schedule(proxy: Proxy): void;
}

/** One connected proxy: its plan, a layer of its own on the layers that the plan calls for, and the set that its stream watches. */
export class Proxy implements LayerUser, Watcher {
  readonly id: string;
  client: Client;
  readonly set = new ResourceSet();
  plan = EMPTY_PLAN;
  /** The fingerprint of the identity whose certificate and TLS listeners are in the set. */
  tlsIdentity: string | undefined;
  position = 0;
  /** Its own resources: inbounds, certificates and what plugins add. */
  readonly layer: ConfigLayer;
  readonly #host: ProxyHost;
  readonly #scope: Scope;
  #planning: Derivation<ProxyPlan> | undefined;
  /** The client that the plan is being made for. */
  #started: Client | undefined;
  #scheduled = false;
  #replan = false;
  /** Set while changes wait for a certificate: the first revision that does, and what was published before it. */
  #heldBack: { since: number; resources: Resources } | undefined;
  /** For the names in its resources that nothing serves to it. */
  #unserved: readonly Finding[] = NONE;

  constructor(id: string, client: Client, host: ProxyHost) {
    this.id = id;
    this.client = client;
    this.#host = host;
    this.#scope = host.environment.scope(parsedProxyId(id).mesh);
    this.layer = new ConfigLayer(this.#scope, host);
    this.layer.users.add(this);
  }

  /** It is sent only endpoints until its certificate is issued. One that is being renewed still has the old one. */
  get uncertified(): boolean {
    return this.layer.putOff.some(({ group }) => group.nodes.length === 0);
  }

  /** From the top. */
  get #layers(): ConfigLayer[] {
    const layers = [];
    for (let layer: ConfigLayer | undefined = this.layer; layer; layer = layer.below) layers.push(layer);
    return layers;
  }

  start(): void {
    const { graph } = this.#host.environment;
    if (this.#planning) graph.unwatch(this.#planning, this);
    this.#started = this.client;
    this.#planning = planOf(this.#scope, parsedProxyId(this.id).name, this.client);
    graph.watch(this.#planning, this);
    this.changed();
  }

  /** Its set is left as it is. */
  stop(): void {
    if (!this.#planning) return;
    this.#host.environment.graph.unwatch(this.#planning, this);
    this.#planning = undefined;
    this.#host.countFindings([...this.plan.findings, ...this.#unserved], -1);
    this.#host.layers.noteLeft(this.layer.below);
    this.layer.close();
  }

  changed(): void {
    this.#replan = true;
    this.touch();
  }

  touch(): void {
    if (!this.#scheduled) this.#host.schedule(this);
    this.#scheduled = true;
  }

  /** Brings its layers up to date, and passes on everything that changed as one step. */
  *update(revision: number): Steps<void> {
    try {
      if (!this.#planning) return;
      let previous: readonly ConfigLayer[] = NONE;
      if (this.#replan) {
        previous = this.#layers.slice(1);
        yield this.#adopt(this.#host.environment.graph.read(this.#planning));
      }
      yield* this.layer.refresh(previous);
      this.#publish(revision);
    } finally {
      this.#scheduled = false;
    }
  }

  findings(): Finding[] {
    const groups = this.#layers.flatMap(({ notable }) => notable);
    return [...new Set([...this.plan.findings, ...groups.flatMap(({ findings }) => findings), ...this.#unserved])];
  }

  /** The user's resources behind some of the proxy's Envoy resources. */
  sourcesOf(type: ResourceType, names: readonly string[]): string[] {
    const wanted = new Set(names.map((name) => this.layer.table.resources[type].get(name)));
    return this.#layers.flatMap((layer) =>
      [...layer.groups()].flatMap(({ proxyClass, nodes }) =>
        nodes.flatMap(({ builder, built: { resource } }) => {
          if (!builder || !resource || !wanted.delete(resource)) return [];
          const walk = new NodeWalk(this.#scope, builder.direction === "inbound" ? proxyClass : this.plan.proxyClass);
          const { hooks, finishers } = walk.stepsFor(builder);
          return [builder.source ?? [], ...[...hooks, ...finishers].map(({ policies }) => policies)].flat();
        }),
      ),
    );
  }

  #adopt(plan: ProxyPlan): void {
    const [scope, host, { layer }] = [this.#scope, this.#host, this];
    this.#replan = false;
    host.countFindings(plan.findings, 1);
    host.countFindings(this.plan.findings, -1);
    this.plan = plan;
    // With no class, so that a change of policies issues no new certificate.
    const certificate = plan.certificate && groupOf(scope, NO_CLASS, plan.certificate);
    const groups = [
      ...(certificate ? [certificate, groupOf(scope, NO_CLASS, { role: "trust" })] : []),
      ...plan.additions.map((item) => groupOf(scope, plan.proxyClass, item)),
      ...plan.captures.map((capture) => groupOf(scope, plan.proxyClass, capture)),
      ...plan.inbounds.map((inbound) => groupOf(scope, inbound.proxyClass, inbound)),
    ];
    layer.setGroups(groups, certificate);
    host.layers.noteLeft(layer.below);
    layer.layOn(host.layers.forPlan(scope, plan));
  }

  #publish(revision: number): void {
    const { set, layer } = this;
    const { resources } = layer.table;
    this.#reviewNames(resources);
    if (this.uncertified) {
      const held = (this.#heldBack ??= { since: revision, resources: set.resources }).resources;
      if (held === NO_RESOURCES) return;
      // Its other resources would name a certificate that is not there, but it must not miss that an endpoint has gone.
      const fresh = resources.endpoints
        .changedSince(held.endpoints)
        .flatMap((name) => resources.endpoints.get(name) ?? []);
      const endpoints = Layer.of(new Map(fresh.map((each) => [each.name, each])), held.endpoints);
      return set.update({ ...held, endpoints }, revision, set.state);
    }
    const first = this.#heldBack?.since ?? revision;
    this.#heldBack = undefined;
    this.tlsIdentity = this.plan.tlsIdentity;
    set.update(resources, first, this.#readiness);
  }

  #reviewNames(resources: Resources): void {
    let unserved: readonly Finding[] = NONE;
    for (let layer: ConfigLayer | undefined = this.layer; layer; layer = layer.below)
      for (const { type, name, findings } of layer.dangling)
        if (!resources[type].has(name)) unserved = unserved.concat(findings);
    if (unserved.length + this.#unserved.length === 0) return;
    this.#host.countFindings(unserved, 1);
    this.#host.countFindings(this.#unserved, -1);
    this.#unserved = kept(unserved);
  }

  get #readiness(): Readiness {
    // The client may have asked for something else while this round was under way.
    if (this.client !== this.#started) return "loading";
    if (this.plan.withheld !== undefined) return "withheld";
    // A gRPC client that reconnects may ask for its clusters first, and an answer without them would delete them.
    return this.client.kind === "grpc" && !this.client.listeners ? "loading" : "ready";
  }
}
