// Records in a fixed few Secrets of one namespace, for replicas to share.
import { createHash } from "node:crypto";
import { errorText } from "../../model/diagnostic.ts";
import { silentLogger, type Logger } from "../../xds/logger.ts";
import { ApiError, configuredApi, hasStatus, obeyRetryAfter, type Api, type ApiObject } from "../kubernetes/api.ts";
import { secretsOfType } from "../kubernetes/collections.ts";
import { TIMING, type Timing } from "../kubernetes/timing.ts";
import { pause } from "../../util/pause.ts";
import { Watcher } from "../kubernetes/watcher.ts";
import { changedKeys, changeOf, ContentError, RecordSecret, STORE_SECRET_TYPE } from "./kubernetes-secret.ts";
import {
  deliver,
  StaleWriteError,
  turns,
  type Store,
  type StoreChange,
  type StoreListener,
  type WriteOptions,
} from "./store.ts";

interface KubernetesStoreOptions {
  /** By default the pod's, or that of the kubeconfig's context. */
  namespace?: string | undefined;
  kubeconfig?: string | undefined;
  /** Refuses to open a store that nobody has written to. */
  mustExist?: boolean | undefined;
  logger?: Logger | undefined;
  timing?: Timing;
}

const MAIN = "meshloom-store";
const VIRTUAL_IPS = `${MAIN}-virtual-ips`;
const PROXIES = [0, 1, 2, 3].map((shard) => `${MAIN}-proxies-${shard}`);
const PROXY_RECORD = /^(TlsReady|Presence|RollCall|Registration|Health)\//;
/** The rest that follows each Secret of proxies' records that is written. Meanwhile the callers gather their next batch. */
const REST_MS = 250;

export const STORE_SECRETS = [MAIN, VIRTUAL_IPS, ...PROXIES];

/** What grows with the cluster is kept apart from the keys, so that it neither rewrites them nor takes their room. */
function secretOf(key: string): string {
  if (PROXY_RECORD.test(key)) return PROXIES[createHash("sha256").update(key).digest()[0]! % PROXIES.length]!;
  return key.startsWith("virtual-ips/") ? VIRTUAL_IPS : MAIN;
}

function explained(error: unknown): string {
  if (error instanceof ContentError) return error.message;
  const fix = hasStatus(error, 401, 403, 404)
    ? "check the namespace, and that this user has the Role that `meshloom kubernetes` prints"
    : "check that the API server is up and can be reached";
  return `${errorText(error)}; ${fix}`;
}

export class KubernetesStore implements Store {
  /** Only a batch of proxies' records spans several Secrets, and nothing needs one of those to be whole. */
  readonly atomic = true;
  readonly #options: KubernetesStoreOptions;
  readonly #logger: Logger;
  readonly #timing: Timing;
  readonly #secrets = new Map<string, RecordSecret>();
  readonly #closed = new AbortController();
  readonly #inProxiesTurn = turns();
  readonly #writes = new Set<Promise<unknown>>();
  /** By what failed: the watch, or the reading of a Secret. */
  readonly #faults = new Map<string, string>();
  /** By Secret, the version that the watch has shown and that we have yet to catch up with. */
  readonly #due = new Map<string, { version: string | undefined }>();
  #name = "in Kubernetes";
  #listener: StoreListener | undefined;
  #api: Api | undefined;
  #watcher: Watcher | undefined;
  #restsUntil = 0;

  constructor(options: KubernetesStoreOptions = {}) {
    this.#options = options;
    this.#logger = options.logger ?? silentLogger;
    this.#timing = options.timing ?? TIMING;
  }

  get outage(): string | undefined {
    const [fault] = this.#faults.values();
    return fault && `cannot use the store ${this.#name}: ${fault}`;
  }

  async open(listener: StoreListener): Promise<void> {
    const api = (this.#api = await configuredApi(this.#options.kubeconfig));
    const { namespace = api.namespace, mustExist } = this.#options;
    this.#name = `kubernetes://${namespace}`;
    const changed = (changes: readonly StoreChange[]) =>
      this.#listener && deliver(this.#listener, changes, this.#logger);
    const host = { api, namespace, changed, logger: this.#logger, patienceMs: this.#timing.requestMs };
    for (const name of STORE_SECRETS) this.#secrets.set(name, new RecordSecret(name, host));
    const secrets = [...this.#secrets.values()];
    try {
      const versions = await this.#watch(api, namespace);
      await Promise.all(secrets.map((secret) => secret.catchUp(versions.get(secret.name), this.#closed.signal)));
    } catch (error) {
      throw new Error(`cannot open the store ${this.#name}: ${explained(error)}`, { cause: error });
    }
    if (mustExist && secrets.every(({ metadata }) => !metadata))
      throw new Error(
        `the namespace ${namespace} has no store; name the control plane's, as in kubernetes://kuma-system`,
      );
    listener(secrets.flatMap(({ records }) => Array.from(records.keys(), (key) => changeOf(records, key))));
    this.#listener = listener;
  }

  async write(changes: readonly StoreChange[], { basedOn }: WriteOptions = {}): Promise<void> {
    const batches = new Map<RecordSecret, Map<string, string | undefined>>();
    for (const { key, value } of changes) {
      const secret = this.#secretOf(key);
      batches.set(secret, (batches.get(secret) ?? new Map()).set(key, JSON.stringify(value)));
    }
    const writes = Array.from(batches, ([secret, batch]) => {
      const seen = secret.records;
      return () =>
        secret.update((records) => {
          if (basedOn !== undefined && changedKeys(seen, records).some((key) => key.startsWith(basedOn)))
            throw new StaleWriteError(`another replica changed ${basedOn} first`);
          const next = new Map(records);
          for (const [key, text] of batch) {
            if (text === undefined) next.delete(key);
            else next.set(key, text);
          }
          return next;
        });
    });
    const writeAll = async () => {
      for (const outcome of await Promise.allSettled(writes.map((write) => write())))
        if (outcome.status === "rejected") throw outcome.reason;
    };
    const isOfProxies = changes.some(({ key }) => PROXY_RECORD.test(key));
    await this.#track(isOfProxies ? this.#paced(writeAll, writes.length) : writeAll());
  }

  async create(key: string, value: unknown): Promise<unknown> {
    const [secret, text] = [this.#secretOf(key), JSON.stringify(value)];
    const created = secret.update((records) => (records.has(key) ? records : new Map(records).set(key, text)));
    return changeOf(await this.#track(created), key).value;
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await Promise.allSettled([this.#watcher?.close(), ...this.#writes]);
    this.#listener = undefined;
    this.#api?.close();
  }

  #secretOf(key: string): RecordSecret {
    if (this.#closed.signal.aborted || !this.#listener) throw new Error("the store is closed");
    return this.#secrets.get(secretOf(key))!;
  }

  #paced(write: () => Promise<void>, secrets: number): Promise<void> {
    return this.#inProxiesTurn(async () => {
      await pause(Math.max(0, this.#restsUntil - performance.now()), this.#closed.signal);
      await write().finally(() => (this.#restsUntil = performance.now() + REST_MS * secrets));
    });
  }

  /** Has `close` wait for the write, and words its failure. */
  async #track<T>(write: Promise<T>): Promise<T> {
    this.#writes.add(write);
    try {
      return await write;
    } catch (error) {
      if (error instanceof StaleWriteError) throw error;
      const isRefused = error instanceof ContentError || (error instanceof ApiError && error.status < 500);
      const doubt = isRefused ? "" : ". The change may or may not be stored, and is safe to repeat";
      throw new Error(`cannot write to the store ${this.#name}: ${explained(error)}${doubt}`, { cause: error });
    } finally {
      this.#writes.delete(write);
    }
  }

  /** Resolves with the first list, as versions by name, and follows the Secrets from then on. */
  #watch(api: Api, namespace: string): Promise<Map<string, string>> {
    const collection = { ...secretsOfType(STORE_SECRET_TYPE, namespace), metadataOnly: true };
    return new Promise((resolve, reject) => {
      const listed = (objects: readonly ApiObject[]) => {
        const versions = new Map(objects.map(({ metadata }) => [metadata.name, metadata.resourceVersion]));
        for (const name of STORE_SECRETS) void this.#follow(name, versions.get(name));
        resolve(versions);
      };
      const changed = ({ metadata }: ApiObject, deleted: boolean) =>
        void this.#follow(metadata.name, deleted ? undefined : metadata.resourceVersion);
      const failed = (error: unknown) => (this.#listener ? this.#report("watch", error) : reject(error as Error));
      const watching = () => this.#report("watch");
      this.#watcher = new Watcher(api, collection, { listed, changed, failed, watching }, this.#timing);
    });
  }

  /** Reads a Secret until that succeeds. Changes that come meanwhile cost one more read in all. */
  async #follow(name: string, version: string | undefined): Promise<void> {
    const [secret, { signal }, isUnderWay] = [this.#secrets.get(name), this.#closed, this.#due.has(name)];
    if (secret) this.#due.set(name, { version });
    if (!secret || isUnderWay) return;
    for (let due = this.#due.get(name); due && !signal.aborted; due = this.#due.get(name)) {
      try {
        await secret.catchUp(due.version, signal);
        if (due === this.#due.get(name)) this.#due.delete(name);
        this.#report(name);
      } catch (error) {
        this.#report(name, error);
        await Promise.all([obeyRetryAfter(error, signal), pause(this.#timing.renewMs, signal)]);
      }
    }
  }

  /** With no error, the task is well again. */
  #report(task: string, error?: unknown): void {
    if (!this.#listener || this.#closed.signal.aborted) return;
    const [store, reason] = [this.#name, error === undefined ? undefined : explained(error)];
    if (reason === undefined) {
      if (this.#faults.delete(task) && this.#faults.size === 0)
        this.#logger.info({ store }, "connected to the store again");
    } else if (reason !== this.#faults.get(task)) {
      this.#faults.set(task, reason);
      this.#logger.error({ store, reason }, "cannot use the store; serving what it last held, and trying again");
    }
  }
}
