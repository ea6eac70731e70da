import { setImmediate as nextTurn } from "node:timers/promises";
import type { Server } from "@grpc/grpc-js";
import type { MeshContext } from "../context/mesh-context.ts";
import type { ApplyOptions } from "../controllers/apply.ts";
import type { RegistrationOptions } from "../controllers/workloads/settings.ts";
import { hostAndPort } from "../envoy/bootstrap.ts";
import { withKeysHidden } from "../envoy/redact.ts";
import type { HostAccess } from "../identity/host-access.ts";
import type { TokenHolder } from "../identity/token-holder.ts";
import type { TokenOptions } from "../identity/tokens.ts";
import { explanation, type Explanation } from "../inspect/explain.ts";
import type { RenderedConfig } from "../inspect/render.ts";
import { listResources, type ResourceDocument, type ResourceFilter } from "../inspect/resources.ts";
import { formatDiagnostic, hasErrors, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { DEFAULT_MESH } from "../model/resource.ts";
import { streamContent } from "../sources/files.ts";
import type { ApplyResult, MeshOptions, ResourceRef } from "../sources/mesh-store.ts";
import { storeAt } from "../sources/stores/location.ts";
import type { Store } from "../sources/stores/store.ts";
import { runInSlices } from "../util/steps.ts";
import type { Authenticator } from "../xds/access/gate.ts";
import { checkExposure, isLoopback } from "../xds/access/loopback.ts";
import { limitsWith, type XdsLimits } from "../xds/limits.ts";
import type { Logger } from "../xds/logger.ts";
import { needsTokens, tokenAuthenticator, type AccessOptions } from "./access.ts";
import { Engine } from "./engine.ts";
import { Events, type ControlPlaneEvents } from "./events.ts";
import { attachCluster, type KubernetesOptions } from "./kubernetes.ts";
import { createMetrics } from "./metrics.ts";
import { connectedStreams, offlineProxies, proxyStatus, type OfflineProxy, type ProxyStatus } from "./proxies.ts";
import { Serving } from "./serving.ts";

export interface XdsOptions {
  /** `host:port`. Port 0 takes a free one; see `xdsAddress`. */
  listen?: string;
  /** A gRPC server of your own to serve on. */
  server?: Pick<Server, "addService">;
  /** Decides who may connect, in place of tokens. */
  authenticate?: Authenticator;
  limits?: Partial<XdsLimits>;
}

export interface ControlPlaneOptions extends MeshOptions, AccessOptions {
  /** A folder for what must outlive the process, made when first needed. Without this, it is kept in memory. */
  state?: string;
  /** A `postgres://` URL, `kubernetes`, or a store of your own, in place of `state`. Control planes that share a store are replicas. */
  store?: string | Store;
  /** The files and environment variables that resources may take keys and certificates from. By default, none. */
  hostAccess?: HostAccess;
  /** Files and folders to load and watch. If they have errors at the start, it throws `InvalidResourcesError`. */
  files?: readonly string[];
  /** A cluster to read as well. The control plane starts once it has read all of it, however long the API server is away. */
  kubernetes?: KubernetesOptions;
  /** For proxies that bring their own Dataplanes. */
  registration?: RegistrationOptions;
  /** Without this, nothing is served. */
  xds?: XdsOptions;
  /** Without this, nothing is logged. */
  logger?: Logger;
  /** Gives up the start, as while a cluster is away. It has no effect once the control plane has started. */
  signal?: AbortSignal;
}

export interface ControlPlane {
  /** Where it listens, as `host:port`, if it was asked to. */
  readonly xdsAddress: string | undefined;
  /** The newest revision, whether it came from code or from a file. */
  readonly revision: number;
  /**
   * Adds or replaces resources, given as plain objects in Universal or Kubernetes form, as one revision. Calls take effect
   * in order. One with more than 256 resources lets the event loop turn, so `mesh()` may lack it until it resolves.
   * So may one with an `owner`, which is stored first, and rejects if that fails. If anything is invalid, nothing is deleted.
   *
   * A resource that a file or a cluster defines is refused. So is one with a function, an instance of a class other than
   * `Date`, or `undefined` in a list or a selector. Any other `undefined` is left out, with a warning for a guard's whole
   * `targetRef` or `matches`.
   */
  apply(resources: readonly unknown[], options?: ApplyOptions): Promise<ApplyResult>;
  /** Deletes resources that `apply` added, with or without an owner. */
  delete(resources: readonly ResourceRef[]): Promise<ApplyResult>;
  /**
   * Copies of the resources of one type, or of all, from every source. They are as `apply` takes them, but with `[redacted]`
   * for private keys. Of an invalid resource it gives the last good version, if there is one. They are in order of type,
   * mesh and name. An unknown type throws.
   */
  resources(type?: string, filter?: ResourceFilter): ResourceDocument[];
  /** Calls the listener until the function that it returns is called. What a listener throws or rejects with is only logged. */
  on<Name extends keyof ControlPlaneEvents>(
    event: Name,
    listener: (event: ControlPlaneEvents[Name]) => unknown,
  ): () => void;
  /** The mesh as it is now. Later changes leave this context as it is. */
  mesh(name?: string): MeshContext;
  /** What the proxy `<mesh>.<name>` is sent, or with `grpc`, a gRPC client that dials those targets. Rejects with the code `no-proxy` if there is none. */
  render(proxy: string, options?: { zone?: string; grpc?: readonly string[] }): Promise<RenderedConfig>;
  /** Which policies apply to a proxy, and why; with `to`, only on its way to that service. Rejects as `render` does. */
  explain(proxy: string, options?: { to?: string | undefined; zone?: string | undefined }): Promise<Explanation>;
  /** The connected proxies, in order of id. */
  proxies(): ProxyStatus[];
  /** The proxies that are defined or registered, but connected to no replica, in order of id. */
  offlineProxies(): OfflineProxy[];
  /** In Prometheus's text format. */
  metrics(): Promise<string>;
  /** Everything that is wrong now, proxies' rejections included. It looks at every resource, so to follow it, use `on`. */
  diagnostics(): Diagnostic[];
  /** Resolves once every affected, connected proxy has accepted the revision. Rejects with `NackError` if one refuses it. */
  acknowledged(revision: number, options?: { signal?: AbortSignal }): Promise<void>;
  /** A token for the proxy `<mesh>.<name>`, for every instance of a workload, or for an operator. */
  issueToken(holder: TokenHolder, options?: TokenOptions): Promise<string>;
  /** Revokes one token, or all that a holder has been issued so far, and ends their streams. */
  revokeToken(tokenOrHolder: string | TokenHolder): Promise<void>;
  /** Afterwards nothing keeps the process alive. Proxies keep the configuration that they have. */
  close(): Promise<void>;
}

/** With no last good version to fall back on, starting on faulty files could open something. */
export class InvalidResourcesError extends Error {
  override readonly name = "InvalidResourcesError";
  readonly code = "invalid-resources";
  readonly diagnostics: readonly Diagnostic[];

  constructor(diagnostics: readonly Diagnostic[]) {
    super(
      [
        "the files have errors:",
        ...diagnostics.filter(({ severity }) => severity === "error").map(formatDiagnostic),
      ].join("\n"),
    );
    this.diagnostics = diagnostics;
  }
}

/** Such a fault must not stop the start, since only the running API can mend it. Until then the resource fails closed. */
function isAboutStored({ records, store }: Engine, { resource, file, code }: Diagnostic): boolean {
  if (resource === null || !records.resources.get(resource)) return false;
  return file === null || (code === "duplicate" && store.catalog.definitions(resource).length === 2);
}

/** How the command's control planes start differently from a program's. */
export interface Launch {
  /** Read once, as one more file. */
  stdin?: NodeJS.ReadStream | undefined;
  /** It is only to be looked at: its files are not watched, and their errors do not stop it. */
  isOffline?: boolean | undefined;
  /** Called once the store is open, and before anything is served. */
  useStore?: ((store: Store) => Promise<void>) | undefined;
}

const STDIN = "<stdin>";

interface Parts {
  readonly engine: Engine;
  readonly serving: Serving;
  readonly isGuarded: boolean;
  readonly isClosed: () => boolean;
  readonly render: (...request: Parameters<ControlPlane["render"]>) => ReturnType<Engine["render"]>;
}

const PARTS = new WeakMap<object, Parts>();

/** What is behind a control plane. For anything else, nothing. */
export const partsOf = (plane: object): Parts | undefined => PARTS.get(plane);

/** Serves an engine that has been loaded. If it cannot, it closes the engine. */
export async function servedPlane(
  engine: Engine,
  xds: XdsOptions = {},
  kubernetes?: KubernetesOptions,
  access: AccessOptions = {},
  { isOffline, signal }: Launch & { signal?: AbortSignal | undefined } = {},
): Promise<{ plane: ControlPlane; serving: Serving }> {
  const { store, generator } = engine;
  const { tokens } = engine.records;
  let serving: Serving;
  let xdsAddress: string | undefined;
  try {
    const { tls, insecure } = access;
    const usesTokens = !xds.authenticate && needsTokens(access);
    const byToken: Authenticator = async (caller) =>
      (await engine.authenticatePod?.(caller)) ?? tokenAuthenticator(tokens)(caller);
    const authenticate = usesTokens ? byToken : xds.authenticate;
    // Listening checks this too, but a cluster can keep us from it for long.
    if (xds.listen !== undefined && hostAndPort(xds.listen))
      checkExposure(xds.listen, { tls: tls !== undefined, authenticated: authenticate !== undefined, insecure });
    const atStart = isOffline ? [] : await runInSlices(store.checkAll());
    const inFiles = atStart.filter((diagnostic) => !isAboutStored(engine, diagnostic));
    if (hasErrors(inFiles)) throw new InvalidResourcesError(inFiles);
    engine.log(atStart);
    if (usesTokens) await tokens.prepare();
    signal?.throwIfAborted();
    // After that check, since one tenant's mistake in a cluster must not stop a restart.
    if (kubernetes) {
      // Closing the engine ends the wait.
      const giveUp = () => void engine.close().catch(() => {});
      signal?.addEventListener("abort", giveUp);
      await attachCluster(engine, kubernetes).finally(() => signal?.removeEventListener("abort", giveUp));
    }
    // Serving loads Envoy's API, which is long enough to need a turn of its own.
    await nextTurn();
    signal?.throwIfAborted();
    engine.writeLog.start();
    serving = new Serving(engine, limitsWith(xds.limits), { tls, authenticate, insecure });
    await nextTurn();
    if (xds.server) serving.ads.attach(xds.server);
    if (xds.listen !== undefined) xdsAddress = await serving.ads.listen(xds.listen);
    if ((xds.server ?? xdsAddress) !== undefined) engine.workloads.leases.start();
    if (xdsAddress !== undefined && !(tls && authenticate) && !isLoopback(xdsAddress))
      engine.logger.warn({ xds: xdsAddress }, "xDS is insecure: others on the network can take proxies' private keys");
  } catch (error) {
    await engine.close();
    throw signal?.aborted ? signal.reason : error;
  }

  const events = new Events(engine, serving);
  // Its timers are of no use to a control plane that serves nothing, unless it is asked.
  let metrics = (xds.server ?? xds.listen) === undefined ? undefined : createMetrics(engine, serving);
  let closing: Promise<void> | undefined;
  const whileOpen = async <T>(action: () => Promise<T>): Promise<T> => {
    if (closing) throw new Error("the control plane is closed");
    return action();
  };

  const render: Parts["render"] = (proxy, { zone, grpc } = {}) =>
    whileOpen(() => engine.render(proxy, { kind: grpc ? "grpc" : "envoy", zone, listeners: grpc?.toSorted() }));
  async function close(): Promise<void> {
    try {
      // First, so that the streams which we end are not taken for proxies that have gone.
      engine.workloads.leases.stop();
      await serving.ads.close();
      await engine.close();
    } finally {
      events.close();
      metrics?.close();
    }
  }

  const plane: ControlPlane = {
    xdsAddress,
    get revision() {
      return store.revision;
    },
    apply: (resources, options) => whileOpen(() => engine.apply(resources, options)),
    delete: (resources) => whileOpen(() => engine.apply([], { delete: [resources].flat() })),
    mesh: (name = DEFAULT_MESH) => store.mesh(name),
    resources: (type, filter = {}) => listResources(store, type, filter),
    on: (event, listener) => events.on(event, listener),
    render: async (proxy, options) => (await render(proxy, options)).config,
    explain: (proxy, options) => whileOpen(async () => withKeysHidden(await explanation(engine, proxy, options))),
    proxies: () => connectedStreams(serving).map(proxyStatus),
    offlineProxies: () => offlineProxies(engine),
    metrics: () => metrics?.text() ?? whileOpen(() => (metrics = createMetrics(engine, serving)).text()),
    diagnostics: () => sortedDiagnostics([...engine.diagnostics(), ...serving.diagnostics()]),
    acknowledged: (revision, { signal } = {}) =>
      whileOpen(async () => {
        if (!(revision <= store.revision))
          throw new RangeError(`revision ${revision} does not exist; the newest is ${store.revision}`);
        if (generator.revision < revision || generator.touched.length > 0) await generator.nextRound();
        while ([...generator.putOff].some(({ uncertified }) => uncertified)) await generator.nextRound();
        await serving.ads.acknowledged(revision, signal);
      }),
    issueToken: (holder, options) => whileOpen(() => engine.writeLog.issueToken(holder, options)),
    revokeToken: (target) => whileOpen(() => engine.writeLog.revokeToken(target)),
    close: () => (closing ??= close()),
  };
  const isGuarded = xds.authenticate !== undefined || needsTokens(access);
  PARTS.set(plane, { engine, serving, isGuarded, isClosed: () => closing !== undefined, render });
  return { plane, serving };
}

export const startedPlane = async (...settings: Parameters<typeof servedPlane>): Promise<ControlPlane> =>
  (await servedPlane(...settings)).plane;

/**
 * Starts a control plane. It sets no globals and no signal handlers.
 *
 * @example
 * const plane = await createControlPlane({ xds: { listen: "127.0.0.1:5678" } });
 * const { revision } = await plane.apply(resources);
 * await plane.acknowledged(revision);
 */
export function createControlPlane(options: ControlPlaneOptions = {}): Promise<ControlPlane> {
  return startControlPlane(options);
}

export async function startControlPlane(
  { files = [], xds, state, store, kubernetes, tls, requireTokens, insecure, signal, ...options }: ControlPlaneOptions,
  { stdin, isOffline, useStore }: Launch = {},
): Promise<ControlPlane> {
  const records = storeAt({ state, store, kubeconfig: kubernetes?.kubeconfig }, options.logger, { owner: true });
  const engine = new Engine({ ...options, records });
  const { catalog } = engine.store;
  try {
    await engine.records.open();
    await useStore?.(records);
    await engine.workloads.commit();
    if (files.length > 0 || isOffline) await engine.load(files, !isOffline);
    if (stdin) {
      const content = await streamContent(stdin, STDIN);
      const outcome =
        "fault" in content ? catalog.fail(STDIN, content.fault) : catalog.replace(STDIN, content.documents);
      await engine.publish(engine.store.commit([outcome]));
    }
  } catch (error) {
    await engine.close();
    throw error;
  }
  const { skipped } = catalog;
  if (skipped > 0) engine.logger.info({ skipped }, "skipped resources of other Kubernetes kinds");
  return startedPlane(engine, xds, kubernetes, { tls, requireTokens, insecure }, { isOffline, signal });
}
