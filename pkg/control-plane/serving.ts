import { keyOfProxy } from "../controllers/workloads/registrations.ts";
import type { Connection } from "../controllers/workloads/workloads.ts";
import { hasFeature, HEALTH_FEATURE, RUNTIME_LAYER } from "../envoy/bootstrap.ts";
import type { SentNode } from "../envoy/node.ts";
import type { EncodedResource } from "../envoy/resource.ts";
import { clientOf } from "../generate/plan/client.ts";
import { parsedProxyId } from "../generate/plan/plan.ts";
import type { Proxy } from "../generate/proxies/proxy.ts";
import { IDENTITY_SECRET } from "../generate/resources/secrets.ts";
import { sortedDiagnostics, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import { AdsServer, type XdsAccessOptions } from "../xds/ads.ts";
import type { XdsLimits } from "../xds/limits.ts";
import type { Rejection } from "../xds/protocol.ts";
import { isProxyless, type Lease, type Stream } from "../xds/stream.ts";
import { claimsOf } from "./access.ts";
import type { Engine } from "./engine.ts";
import { reportingMethods } from "./reporting.ts";
import { expiringTokens } from "./token-expiry.ts";

const UNWRITABLE_FILES_AT_MOST = 64;

function missedRuntime({ id, lease, session }: Stream): Finding[] {
  // Envoy asks for its runtime layers before it asks for listeners.
  if (!lease?.set.resources.runtimes.has(RUNTIME_LAYER) || !session?.subscriptions.listeners.opened) return [];
  if (session.subscriptions.runtimes.isNamed(RUNTIME_LAYER)) return [];
  const message = `${id} goes without the runtime values that policies set, since its bootstrap lacks the RTDS layer "${RUNTIME_LAYER}"; restart it with a new one from meshloom bootstrap`;
  return [{ severity: "warning", code: "missing-feature", resource: keyOfProxy(id), message }];
}

function missedProbes({ workloads }: Engine, { id, node, grant }: Stream): Finding[] {
  if (hasFeature(node, HEALTH_FEATURE) || workloads.hasReports(id, "checks")) return [];
  if (!workloads.dataplaneFor(grant, id)?.spec.inbounds.some(({ probe }) => probe)) return [];
  const message = `${id} does not probe its app, since its bootstrap lacks hds_config; restart it with a new one from meshloom bootstrap`;
  return [{ severity: "warning", code: "missing-feature", resource: keyOfProxy(id), message }];
}

/** A listener serves only once it has its routes, secrets and extension configs too. */
function hasAccepted({ lease, session }: Stream, listener: EncodedResource): boolean {
  const { routes, secrets, extensionConfigs } = lease!.set.resources;
  return [
    listener,
    ...listener.routes.map((each) => routes.get(each)),
    ...listener.secrets.map((each) => secrets.get(each)),
    ...(listener.extensionConfigs ?? []).map((each) => extensionConfigs.get(each)),
  ].every((each) => each && session?.subscriptions[each.type].accepted(each.name)?.version === each.version);
}

/** Joins the engine to the xDS server, and traces what proxies reject back to the user's resources. */
export class Serving {
  readonly ads: AdsServer;
  onProxy: ((stream: Stream, change: "connected" | "disconnected" | "rejected" | "recovered") => void) | undefined;
  readonly #engine: Engine;
  readonly #rejecting = new Set<Stream>();
  /** The streams that have yet to accept their own listeners. */
  readonly #starting = new Map<Stream, Connection>();
  readonly #proxies = new WeakMap<Lease, Proxy>();

  constructor(engine: Engine, limits: XdsLimits, access: XdsAccessOptions = {}) {
    const { generator, logger } = engine;
    this.#engine = engine;
    engine.rejections = () => this.#rejections();
    this.ads = new AdsServer({
      ...access,
      limits,
      logger,
      codec: generator.environment.codec,
      revision: () => generator.revision,
      updating: () => generator.publishing,
      changedAt: () => generator.changedAt,
      open: (node, stream) => this.#open(node, stream),
      proxyMethods: reportingMethods(engine, () => this.ads),
      onSilence: () => engine.workloads.leases.noteSilence(),
      onConnect: (stream) => this.onProxy?.(stream, "connected"),
      onDisconnect: (stream) => {
        this.#rejecting.delete(stream);
        this.onProxy?.(stream, "disconnected");
      },
      // Not on an answer, since going back to what the proxy already has may send it nothing.
      onProgress: (stream) => {
        if (this.#starting.size > 0) this.#noteIfUp(stream);
        if (this.#rejecting.size > 0 && !stream.session?.hasRejections && this.#rejecting.delete(stream))
          this.onProxy?.(stream, "recovered");
      },
      onAnswer: (stream, type, rejection) => {
        if (!rejection) return type === "endpoints" ? undefined : this.#noteReadiness(stream);
        const sources = this.#sources(stream, rejection);
        rejection.sources = sources;
        logger.error(
          { proxy: stream.id, type, resources: rejection.names, sources, reason: rejection.message },
          "proxy rejected its configuration",
        );
        this.#rejecting.add(stream);
        this.onProxy?.(stream, "rejected");
        this.#omitUnwritableFiles(stream, rejection);
      },
    });
  }

  #rejections(): Finding[] {
    return [...this.ads.streams].flatMap((stream) => {
      return (stream.session?.hasRejections ? stream.session.rejections : []).flatMap((rejection) =>
        this.#sources(stream, rejection).map((resource): Finding => {
          const message = `${stream.id} rejected ${rejection.type} made from this: ${rejection.message.trim()}; correct it, or the other resources named`;
          return { severity: "error", code: "nack", resource, message };
        }),
      );
    });
  }

  /** One for each resource behind whatever a connected proxy is rejecting now, for what its bootstrap lacks, and for tokens that expire soon. */
  diagnostics(): Diagnostic[] {
    const streams = [...this.ads.streams].filter(({ session }) => session);
    const missed = streams.flatMap((stream) => [...missedRuntime(stream), ...missedProbes(this.#engine, stream)]);
    return sortedDiagnostics(this.#engine.store.traced([...this.#rejections(), ...missed, ...expiringTokens(streams)]));
  }

  /** Envoy rejects a whole listener or cluster over a log file that it cannot open, so it is served again without that log. */
  #omitUnwritableFiles({ lease }: Stream, { message }: Rejection): void {
    const proxy = lease && this.#proxies.get(lease);
    const known = proxy?.client.unwritableFiles ?? [];
    const named = Array.from(message.matchAll(/unable to open file '(.+?)': /g), ([, path = ""]) => path);
    const files = [...new Set([...known, ...named])].slice(0, UNWRITABLE_FILES_AT_MOST);
    if (proxy && files.length > known.length)
      this.#engine.generator.reopen(proxy, { ...proxy.client, unwritableFiles: files.toSorted() });
  }

  #open(sent: SentNode, stream: Stream): Lease {
    const [{ generator, workloads, store }, { id, grant }] = [this.#engine, stream];
    const connection: Connection = { id, grant, isUp: false, end: (code, details) => stream.end(code, details) };
    const disconnect = workloads.connect(connection, sent.slim, claimsOf(grant)?.subject);
    // Until then the snapshot may have no Dataplane of that name, or one that was another workload's.
    const isPaused = !workloads.isCommitted(id);
    const proxy = generator.open(id, clientOf(sent, store.registry), isPaused);
    if (isPaused) connection.onCommitted = () => generator.reopen(proxy, proxy.client);
    this.#starting.set(stream, connection);
    const release = () => {
      this.#starting.delete(stream);
      disconnect();
      generator.close(proxy);
    };
    const lease: Lease = { set: proxy.set, release };
    if (isProxyless(sent.slim))
      lease.wantListeners = (names) => {
        proxy.client = { ...proxy.client, listeners: names.toSorted() };
        if (!connection.onCommitted) generator.reopen(proxy, proxy.client);
      };
    this.#proxies.set(lease, proxy);
    return lease;
  }

  #noteIfUp(stream: Stream): void {
    const [connection, { workloads, security }] = [this.#starting.get(stream), this.#engine];
    const { lease, session } = stream;
    if (!connection || lease?.set.state !== "ready" || !session?.subscriptions.listeners.opened) return;
    const inbounds = this.#proxies
      .get(lease)!
      .plan.inbounds.flatMap(({ name }) => lease.set.resources.listeners.get(name) ?? []);
    if (!inbounds.every((listener) => hasAccepted(stream, listener))) return;
    this.#starting.delete(stream);
    this.#noteReadiness(stream);
    // Callers use TLS only while all the endpoints that are up are recorded as ready for it.
    void security.writer.idle().then(() => workloads.noteUp(connection));
  }

  #noteReadiness(stream: Stream): void {
    const identity = stream.lease && this.#proxies.get(stream.lease)?.tlsIdentity;
    const { mesh, name } = parsedProxyId(stream.id);
    if (identity === undefined || !this.#engine.security.awaits(mesh, name, identity)) return;
    // Inbounds are in the top layer.
    const secured = [...stream.lease!.set.resources.listeners.entries.values()]
      .filter((listener) => listener !== null)
      .filter(({ secrets }) => secrets.includes(IDENTITY_SECRET));
    if (secured.length > 0 && secured.every((listener) => hasAccepted(stream, listener)))
      this.#engine.security.ready(mesh, name, identity);
  }

  #sources({ lease, id }: Stream, { type, names }: Rejection): string[] {
    const proxy = lease && this.#proxies.get(lease);
    // Hooks write an extension config as a part of its listener.
    const listenersOf = (name: string) => lease?.set.resources.listeners.referrers("extensionConfigs", name) ?? [];
    const listeners = type === "extensionConfigs" && names.flatMap(listenersOf).map(({ name }) => name);
    const sources = new Set(listeners ? proxy?.sourcesOf("listeners", listeners) : proxy?.sourcesOf(type, names));
    // A listener's address is the Dataplane's.
    if (type === "listeners" || sources.size === 0) sources.add(keyOfProxy(id));
    return [...sources];
  }
}
