import type { EncodedResource } from "../envoy/resource.ts";
import { clientOf } from "../generate/client.ts";
import { parsedProxyId, type Proxy } from "../generate/proxy.ts";
import { IDENTITY_SECRET } from "../generate/secrets.ts";
import { sortedDiagnostics, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import { resourceKey } from "../model/resource.ts";
import { AdsServer, type AdsAccess } from "../xds/ads.ts";
import type { XdsLimits } from "../xds/limits.ts";
import type { Rejection } from "../xds/protocol.ts";
import { isProxyless, type Lease, type Stream } from "../xds/stream.ts";
import type { Engine } from "./engine.ts";

/** Joins the engine to the xDS server, and traces what proxies reject back to the user's resources. */
export class Serving {
  readonly ads: AdsServer;
  readonly #engine: Engine;
  readonly #proxies = new WeakMap<Lease, Proxy>();

  constructor(engine: Engine, limits: XdsLimits, access: AdsAccess = {}) {
    const { generator, logger } = engine;
    this.#engine = engine;
    this.ads = new AdsServer({
      ...access,
      limits,
      logger,
      codec: generator.workshop.codec,
      revision: () => generator.revision,
      updating: () => generator.committing,
      changedAt: () => generator.changedAt,
      open: (sent) => {
        const node = sent.slim;
        const proxy = generator.open(node.id ?? "", clientOf(sent, engine.store.registry));
        const lease: Lease = { feed: proxy.feed, release: () => generator.close(proxy) };
        if (isProxyless(node))
          lease.wantListeners = (names) => generator.reopen(proxy, { ...proxy.client, listeners: names.toSorted() });
        this.#proxies.set(lease, proxy);
        return lease;
      },
      onAnswer: (stream, type, rejection) => {
        if (!rejection) return type === "endpoints" ? undefined : this.#noteReadiness(stream);
        const sources = this.#sources(stream, rejection);
        rejection.sources = sources;
        logger.error(
          { proxy: stream.id, type, resources: rejection.names, sources, reason: rejection.message },
          "proxy rejected its configuration",
        );
      },
    });
  }

  /** One for each resource behind whatever a connected proxy is rejecting now. */
  diagnostics(): Diagnostic[] {
    const findings = [...this.ads.streams].flatMap((stream) => {
      const rejected = Object.values(stream.session?.subscriptions ?? {}).flatMap((each) => each.rejected.list);
      return [...new Set(rejected.flatMap(({ rejection }) => rejection ?? []))].flatMap((rejection) =>
        this.#sources(stream, rejection).map((resource): Finding => {
          const message = `${stream.id} rejected ${rejection.type} made from this: ${rejection.message.trim()}; correct it, or the other resources named`;
          return { severity: "error", code: "nack", resource, message };
        }),
      );
    });
    return sortedDiagnostics(this.#engine.store.traced(findings));
  }

  #noteReadiness({ id, lease, session }: Stream): void {
    const identity = lease && this.#proxies.get(lease)?.tlsIdentity;
    const { mesh, name } = parsedProxyId(id);
    if (!lease || !session || identity === undefined || !this.#engine.security.awaits(mesh, name, identity)) return;
    const { listeners, routes, secrets } = lease.feed.resources;
    const accepted = (resource: EncodedResource | undefined) =>
      resource && session.subscriptions[resource.type].held(resource.name)?.accepted?.version === resource.version;
    // A listener serves only once it has its routes and secrets too.
    const needed = [...listeners.values()]
      .filter((listener) => listener.secrets.includes(IDENTITY_SECRET))
      .flatMap((listener) => [
        listener,
        ...listener.routes.map((each) => routes.get(each)),
        ...listener.secrets.map((each) => secrets.get(each)),
      ]);
    if (needed.length > 0 && needed.every(accepted)) this.#engine.security.ready(mesh, name, identity);
  }

  #sources({ lease, id }: Stream, { type, names }: Rejection): string[] {
    const proxy = lease && this.#proxies.get(lease);
    const sources = new Set(proxy?.sourcesOf(type, names));
    // A listener's address is the Dataplane's.
    if (type === "listeners" || sources.size === 0)
      sources.add(resourceKey({ kind: "Dataplane", ...parsedProxyId(id) }));
    return [...sources];
  }
}
