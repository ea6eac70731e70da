import { errorText } from "../../model/diagnostic.ts";
import { hasStatus, type Api, type ApiObject } from "./api.ts";
import { apiVersionOf, DEFINITIONS, fullName, NATIVE_COLLECTIONS, SERVICES, type Collection } from "./collections.ts";
import type { Timing } from "./timing.ts";
import { Watcher } from "./watcher.ts";

/** By `<kind>/<namespace>/<name>`. Nothing stands for one that was deleted. */
export type ObjectChanges = ReadonlyMap<string, ApiObject | undefined>;

interface MirrorOptions {
  readonly api: Api;
  readonly secrets: Collection;
  /** Each is watched for as long as it is defined. */
  readonly custom: readonly Collection[];
  readonly timing: Timing;
  /** First called when every collection has been listed. A list is never split between calls. */
  changed(changes: ObjectChanges): void;
  /** `changed` threw. */
  failed(error: unknown): void;
  /** The cluster defines a kind of Kuma's that is none of the `custom` ones. */
  unread(definition: string): void;
  /** With no error, the collection is being watched. */
  health(collection: string, error?: unknown): void;
}

/** A server that is starting refuses everyone for a moment, so one refusal is not yet a fault in the credentials. */
const REFUSALS_AT_START = 5;

export const idOf = (kind: string, { metadata }: ApiObject) => `${kind}/${metadata.namespace ?? ""}/${metadata.name}`;

/** Follows every object of the cluster that we read. */
export class Mirror {
  /** Waits for as long as the server is away. Rejects if it refuses the credentials, or the mirror is closed. */
  readonly synced: Promise<void>;
  readonly #options: MirrorOptions;
  readonly #watchers = new Map<Collection, { watcher: Watcher; versions: Map<string, string> }>();
  readonly #unlisted = new Set<Collection>();
  #pending = new Map<string, ApiObject | undefined>();
  #starting: { resolve(): void; reject(error: Error): void } | undefined;
  #timer: NodeJS.Timeout | undefined;
  #flushedAt = 0;

  constructor(options: MirrorOptions) {
    this.#options = options;
    this.synced = new Promise((resolve, reject) => (this.#starting = { resolve, reject }));
    for (const collection of [...NATIVE_COLLECTIONS, options.secrets, DEFINITIONS]) this.#start(collection);
  }

  /** Resolves once all that had happened to these kinds before the call has been passed on. */
  async refresh(kinds: readonly string[]): Promise<void> {
    const chosen = [...this.#watchers].filter(([{ kind }]) => kinds.includes(kind));
    await Promise.all(chosen.map(([, { watcher }]) => watcher.relist()));
    this.#flush();
  }

  async close(): Promise<void> {
    this.#starting?.reject(new Error("closed before the cluster had been read"));
    clearTimeout(this.#timer);
    this.#pending.clear();
    await Promise.all([...this.#watchers.values()].map(({ watcher }) => watcher.close()));
  }

  #start(collection: Collection): void {
    const { api, timing } = this.#options;
    const { kind } = collection;
    const versions = new Map<string, string>();
    let refusals = 0;
    const take = (id: string, object: ApiObject | undefined) => {
      if (versions.get(id) === object?.metadata.resourceVersion) return;
      if (object) versions.set(id, object.metadata.resourceVersion);
      else versions.delete(id);
      if (collection === DEFINITIONS) return this.#define(id, object !== undefined);
      // The items of a list do not say what they are.
      this.#pending.set(id, object && { ...object, kind, apiVersion: apiVersionOf(collection) });
    };
    const watcher = new Watcher(
      api,
      collection,
      {
        listed: (objects) => {
          const present = new Map(objects.map((object) => [idOf(kind, object), object]));
          for (const id of new Set([...versions.keys(), ...present.keys()])) take(id, present.get(id));
          for (const each of collection.companions ?? []) if (!this.#watchers.has(each)) this.#start(each);
          this.#unlisted.delete(collection);
          this.#schedule();
        },
        changed: (object, deleted) => {
          take(idOf(kind, object), deleted ? undefined : object);
          this.#schedule();
        },
        failed: (error, failures) => {
          refusals = hasStatus(error, 401, 403) ? refusals + 1 : 0;
          // A definition that is older than we need does not serve our version.
          const isUnserved = hasStatus(error, 404) && failures >= REFUSALS_AT_START;
          if (collection.optional && (isUnserved || hasStatus(error, 403))) this.#doWithout(collection, error);
          else if (this.#starting && refusals >= REFUSALS_AT_START)
            this.#starting.reject(new Error(`cannot read ${fullName(collection)}`, { cause: error }));
          // A definition is served a moment after it appears, and stops a moment before it goes.
          else if (failures > 2 || !hasStatus(error, 404)) this.#options.health(fullName(collection), error);
        },
        watching: () => this.#options.health(fullName(collection)),
      },
      timing,
    );
    this.#watchers.set(collection, { watcher, versions });
    this.#unlisted.add(collection);
  }

  /** A refusal says something of the roles only once the server has let us read something else. */
  #doWithout(collection: Collection, error: unknown): void {
    if (this.#unlisted.has(SERVICES)) return;
    this.#options.health(fullName(collection), error);
    this.#unlisted.delete(collection);
    this.#schedule();
  }

  /** Only its definition says that a kind is gone. A 404 does not: a server that is starting may give one. */
  #define(id: string, exists: boolean): void {
    const name = id.slice(id.lastIndexOf("/") + 1);
    const collection = this.#options.custom.find((each) => fullName(each) === name);
    if (!collection && exists && name.endsWith(".kuma.io")) this.#options.unread(name);
    if (!collection) return;
    const running = this.#watchers.get(collection);
    if (exists && !running) this.#start(collection);
    if (exists || !running) return;
    void running.watcher.close();
    for (const gone of running.versions.keys()) this.#pending.set(gone, undefined);
    this.#watchers.delete(collection);
    this.#unlisted.delete(collection);
    this.#options.health(fullName(collection));
  }

  #schedule(): void {
    if (this.#starting && this.#unlisted.size > 0) return;
    const wait = this.#flushedAt + this.#options.timing.foldMs - performance.now();
    if (this.#starting) this.#flush();
    else if (this.#pending.size > 0) this.#timer ??= setTimeout(() => this.#flush(), Math.max(0, wait));
  }

  #flush(): void {
    clearTimeout(this.#timer);
    const changes = this.#pending;
    [this.#pending, this.#timer] = [new Map(), undefined];
    try {
      if (changes.size > 0) this.#options.changed(changes);
    } catch (error) {
      // Starting without them would serve an empty mesh, and throwing from a timer would end the host's process.
      if (this.#starting) this.#starting.reject(new Error(`cannot take the cluster in: ${errorText(error)}`));
      else this.#options.failed(error);
    }
    this.#flushedAt = performance.now();
    this.#starting?.resolve();
    this.#starting = undefined;
  }
}
