// Brings a live cluster into an engine.
import { ClusterRecorder } from "../controllers/kubernetes-recorder.ts";
import { CLUSTER_OWNER, ownResource } from "../controllers/records.ts";
import { errorText, formatDiagnostic, type Diagnostic } from "../model/diagnostic.ts";
import { liveDocument } from "../model/documents.ts";
import { SERVICE } from "../model/kinds/kubernetes.ts";
import { ALLOCATION, type Allocation } from "../model/kinds/load-balancer.ts";
import { KUMA_SECRET_TYPE, SECRET } from "../model/kinds/tls.ts";
import { resourceKey, SYSTEM_NAMESPACE } from "../model/resource.ts";
import { traced, type Outcome } from "../sources/catalog.ts";
import { configuredApi, hasStatus, type ApiObject } from "../sources/kubernetes/api.ts";
import {
  customCollections,
  isRouteObject,
  ROUTE_COLLECTIONS,
  secretsOfType,
} from "../sources/kubernetes/collections.ts";
import { hasOurParents } from "../sources/kubernetes/conditions.ts";
import { Mirror, type ObjectChanges } from "../sources/kubernetes/mirror.ts";
import type { PodOptions } from "../sources/kubernetes/pods/dataplane.ts";
import { recordedAllocation } from "../sources/kubernetes/status.ts";
import { TIMING, type Timing } from "../sources/kubernetes/timing.ts";
import { TokenReviews } from "../sources/kubernetes/token-reviews.ts";
import type { Engine } from "./engine.ts";
import { PodAccess } from "./pod-access.ts";

export interface KubernetesOptions extends PodOptions {
  /** A kubeconfig file. Without this: `KUBECONFIG`, else `~/.kube/config`, else the pod's service account. */
  kubeconfig?: string | undefined;
}

function explained(error: unknown): string {
  const fix = hasStatus(error, 401)
    ? "check the credentials"
    : hasStatus(error, 403, 404)
      ? "apply what `meshloom kubernetes` prints, given the same --plugin flags and this namespace"
      : "check that the API server is up and can be reached";
  return `${errorText(error)}; ${fix}`;
}

const keysIn = ({ keys, changes }: Outcome) => [
  ...keys,
  ...changes.flatMap(({ before }) => (before ? resourceKey(before) : [])),
];

/**
 * It is in the control plane's namespace, so it is the whole mesh's, whatever that is called. Its annotations are dropped,
 * since `kubectl apply` copies the data into one of them, and the API shows annotations.
 */
const systemSecret = (secret: ApiObject): ApiObject => ({
  ...secret,
  metadata: { ...secret.metadata, namespace: SYSTEM_NAMESPACE, annotations: {} },
});

/** The cluster's objects, as the catalog holds them. */
export class ClusterObjects {
  /** By resource key. They are always those of the newest snapshot. */
  readonly objects = new Map<string, ApiObject>();
  /** Present once the whole cluster has been read. */
  recorder: ClusterRecorder | undefined;
  readonly #engine: Engine;
  /** By object: the keys of the resources that it gave. A label can move it to another mesh. */
  readonly #keys = new Map<string, string[]>();
  /** By resource key, so that an object which changes often does not repeat its warnings. */
  readonly #logged = new Map<string | null, Set<string>>();
  readonly #faults = new Map<string, string>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** Commits the changes as one revision. */
  take(changes: ObjectChanges): void {
    const { store, pods } = this.#engine;
    const outcomes: Outcome[] = [];
    const touched = new Set<string>();
    for (const [id, object] of pods.take(changes)) {
      const written = object ? this.#put(object) : [];
      const [before = [], after] = [this.#keys.get(id), written.flatMap(({ keys }) => keys)];
      const gone = before.filter((key) => !after.includes(key));
      outcomes.push(...written, store.catalog.remove(CLUSTER_OWNER, gone));
      for (const key of gone) this.objects.delete(key);
      for (const key of [...gone, ...after]) touched.add(key);
      if (object) this.#keys.set(id, after);
      else this.#keys.delete(id);
    }
    const derived = pods.derive(outcomes.flatMap((outcome) => outcome.changes));
    const commit = store.commit([...outcomes, ...derived]);
    void this.#engine.publish(commit);
    this.#log(commit.diagnostics, [...touched, ...derived.flatMap(keysIn)]);
    this.recorder?.follow(touched);
  }

  /** Keeps a diagnostic for as long as something cannot be done, and logs when that begins and ends. */
  health(task: string, error: unknown): void {
    const { store, logger } = this.#engine;
    const owner = `${CLUSTER_OWNER}: ${task}`;
    if (error === undefined) {
      if (!this.#faults.delete(task)) return;
      store.catalog.replace(owner, []);
      logger.info({}, `can ${task} again`);
      return;
    }
    const message = `cannot ${task}, and is trying again: ${explained(error)}`;
    if (this.#faults.get(task) === message) return;
    this.#faults.set(task, message);
    const finding = { severity: "warning", code: "cluster-failed", message } as const;
    this.#engine.log(store.catalog.fail(owner, traced(finding, undefined)).diagnostics);
  }

  /** A Service and its record go in together, so that no replica ever serves one without the other. */
  #put(object: ApiObject): Outcome[] {
    const { catalog } = this.#engine.store;
    const { apiVersion, kind, status, metadata } = object;
    const { name, namespace, uid, resourceVersion, generation } = metadata;
    const allocation = kind === SERVICE.name ? recordedAllocation(object) : undefined;
    const read = kind === SECRET.name ? systemSecret(object) : allocation ? { ...object, status: undefined } : object;
    const outcome = catalog.put(CLUSTER_OWNER, [{ value: liveDocument(read) }]);
    // A route that has lost its last Service parent is no resource, but our entries in its status have yet to go.
    if (outcome.keys.length === 0 && isRouteObject(object) && hasOurParents(object))
      outcome.keys.push(resourceKey({ kind: String(kind), mesh: "", name: `${name}.${namespace}` }));
    const [key] = outcome.keys;
    if (key === undefined) return [outcome];
    const spec = kind === SERVICE.name || isRouteObject(object) ? object.spec : undefined;
    this.objects.set(key, {
      apiVersion,
      kind,
      spec,
      status,
      metadata: { name, namespace, uid, resourceVersion, generation },
    });
    if (kind !== SERVICE.name) return [outcome];
    const [, mesh = "", service = ""] = key.split("/");
    return [outcome, ...this.#record(mesh, service, allocation)];
  }

  #record(mesh: string, name: string, allocation: Allocation | undefined): Outcome[] {
    const { catalog } = this.#engine.store;
    const key = resourceKey({ kind: ALLOCATION.name, mesh, name });
    const ownerOf = (kind: string) => catalog.definition(resourceKey({ kind, mesh, name }))?.owner ?? CLUSTER_OWNER;
    // A file defines it too, and goes first.
    if (ownerOf(SERVICE.name) !== CLUSTER_OWNER) return [];
    // This replica's store may remember it from when it was in a file, and the other replicas' do not.
    const earlier = ownerOf(ALLOCATION.name);
    return [
      ...(earlier === CLUSTER_OWNER ? [] : [catalog.remove(earlier, [key])]),
      ...(allocation ? [catalog.putOwn(CLUSTER_OWNER, [ownResource(ALLOCATION, mesh, name, allocation)])] : []),
    ];
  }

  #log(diagnostics: readonly Diagnostic[], touched: readonly string[]): void {
    const isNew = (each: Diagnostic) => !this.#logged.get(each.resource)?.has(formatDiagnostic(each));
    this.#engine.log(diagnostics.filter(isNew));
    for (const key of [null, ...touched]) this.#logged.delete(key);
    for (const each of diagnostics)
      this.#logged.set(each.resource, (this.#logged.get(each.resource) ?? new Set()).add(formatDiagnostic(each)));
  }
}

/** Resolves once the engine holds the whole cluster, which it then follows until it is closed. */
export async function attachCluster(
  engine: Engine,
  { kubeconfig, ...podOptions }: KubernetesOptions,
  timing: Timing = TIMING,
): Promise<void> {
  const parts: { close(): Promise<void> | void }[] = [];
  let closing: Promise<void> | undefined;
  const closeParts = async () => {
    for (const part of parts.toReversed()) await part.close();
  };
  engine.addSource({ close: () => (closing ??= closeParts()) });

  const api = await configuredApi(kubeconfig);
  if (closing) throw new Error("closed before the cluster had been read");
  engine.logger.info({ server: api.server }, "reading the Kubernetes cluster");
  engine.pods.options = podOptions;
  const cluster = new ClusterObjects(engine);
  const { kinds } = engine.store.registry;
  const mirror = new Mirror({
    api,
    timing,
    custom: [...customCollections(kinds), ...ROUTE_COLLECTIONS.filter(({ kind }) => !kinds.has(kind))],
    secrets: { ...secretsOfType(KUMA_SECRET_TYPE, api.namespace), optional: true },
    changed: (changes) => cluster.take(changes),
    failed: (error) => engine.logger.error({ err: error }, "internal error while reading the cluster"),
    unread: (definition) =>
      engine.logger.warn({ definition }, "objects of this kind are not read; if a plugin provides it, load that"),
    health: (collection, error) => cluster.health(`watch ${collection}`, error),
  });
  parts.push(api, mirror);
  await mirror.synced.catch((error: Error) => {
    throw error.cause === undefined
      ? error
      : new Error(`${error.message}: ${explained(error.cause)}`, { cause: error });
  });
  cluster.recorder = new ClusterRecorder({
    engine,
    api,
    timing,
    objects: cluster.objects,
    refresh: (kinds) => mirror.refresh(kinds),
    health: (task, error) => cluster.health(task, error),
  });
  const reviews = new TokenReviews(api);
  const access = new PodAccess(engine.pods, reviews);
  engine.authenticatePod = (caller) => access.authenticate(caller);
  parts.push(cluster.recorder, reviews);
}
