// The mesh's names, as Envoy has them. Envoy is asked only when a query comes, and only for the shards that changed.
import { text } from "node:stream/consumers";
import { NAME_TABLE_LISTENER, NAME_TABLE_METADATA, type NameEntry } from "../../model/name-table.ts";
import { envoyState, type CallAdmin } from "../admin.ts";

/** A name that is in the table is answered from a copy up to this old. */
const FRESH_MS = 1000;
/** Any other has Envoy asked again, but not for more than one part in this many of the time. */
const REST_FACTOR = 10;
/** No query waits longer for an Envoy that is busy. */
const PATIENCE_MS = 500;
/** A name waits for all its service's listeners, but only this long after the first, since a patch may have removed one. */
const STRAGGLERS_MS = 5000;

interface ListenerDump {
  configs?: { name: string; active_state?: { listener: { metadata: { filter_metadata: Metadata } } } }[];
}
type Metadata = Record<typeof NAME_TABLE_METADATA, { entries: string }>;

interface Target {
  readonly address: string;
  readonly hasAllListeners: boolean;
  /** When it was first seen to have a listener. */
  readonly since: number | undefined;
}

export class NameTable {
  readonly #admin: CallAdmin;
  /** By the name of the listener that carries it. */
  #shards = new Map<string, { version: string; entries: NameEntry[] }>();
  #targets = new Map<string, Target>();
  /** Envoy's list of its active listeners. Nothing, while it serves no traffic. */
  #listing: string | undefined;
  #refreshing: Promise<void> | undefined;
  #refreshedAt = -Infinity;
  #costMs = 0;

  constructor(admin: CallAdmin) {
    this.#admin = admin;
  }

  /** Envoy serves traffic, and has been sent a table. */
  get isLoaded(): boolean {
    return this.#listing !== undefined && this.#shards.size > 0;
  }

  /** The address of the first of the names that is the mesh's, or "pending" if its listeners are not there. */
  async lookUp(names: readonly string[]): Promise<string | undefined> {
    const isReady = (target?: Target) =>
      target?.since !== undefined && (target.hasAllListeners || performance.now() - target.since > STRAGGLERS_MS);
    const find = () => names.map((name) => this.#targets.get(name)).find(Boolean);
    const age = performance.now() - this.#refreshedAt;
    if (age > Math.min(FRESH_MS, isReady(find()) ? Infinity : REST_FACTOR * this.#costMs)) await this.refresh();
    const target = find();
    return target && (isReady(target) ? target.address : "pending");
  }

  refresh(): Promise<void> {
    return (this.#refreshing ??= new Promise((resolve) => {
      const [start, timer] = [performance.now(), setTimeout(resolve, PATIENCE_MS)];
      void this.#read()
        // Envoy is down. Its names are kept, so that they are not taken for the outside world's.
        .catch(() => this.#index(undefined))
        .finally(() => {
          clearTimeout(timer);
          [this.#refreshing, this.#refreshedAt, this.#costMs] = [undefined, start, performance.now() - start];
          resolve();
        });
    }));
  }

  async #read(): Promise<void> {
    // An Envoy that is starting lists listeners that take no connections yet.
    if (!["LIVE", "DRAINING"].includes(await envoyState(this.#admin))) return this.#index(undefined);
    const listing = await text(await this.#admin("/listeners"));
    if (listing === this.#listing) return;
    const versions = new Map([...listenersIn(listing)].filter(([name]) => name.startsWith(NAME_TABLE_LISTENER)));
    const changed = [...versions.keys()].filter((name) => this.#shards.get(name)?.version !== versions.get(name));
    for (const [name, entries] of changed.length > 0 ? await this.#fetch(changed) : [])
      this.#shards.set(name, { version: versions.get(name)!, entries });
    this.#shards = new Map([...this.#shards].filter(([name]) => versions.has(name)));
    this.#index(listing);
  }

  async #fetch(names: readonly string[]): Promise<[name: string, entries: NameEntry[]][]> {
    const shards = names.map((name) => name.slice(NAME_TABLE_LISTENER.length)).join("|");
    const query = new URLSearchParams({
      resource: "dynamic_listeners",
      name_regex: `${NAME_TABLE_LISTENER}(${shards})`,
    });
    const { configs = [] }: ListenerDump = JSON.parse(
      await text(await this.#admin(`/config_dump?${query.toString()}`)),
    );
    return configs.flatMap(({ name, active_state: active }) =>
      active ? [[name, JSON.parse(active.listener.metadata.filter_metadata[NAME_TABLE_METADATA].entries)]] : [],
    );
  }

  #index(listing: string | undefined): void {
    const [active, earlier] = [listenersIn(listing ?? ""), this.#targets];
    [this.#listing, this.#targets] = [listing, new Map()];
    for (const [address, hostnames, listeners] of [...this.#shards.values()].flatMap(({ entries }) => entries)) {
      const count = listeners.filter((name) => active.has(name)).length;
      for (const hostname of hostnames) {
        const known = earlier.get(hostname);
        const since = (known?.address === address ? known.since : undefined) ?? performance.now();
        const target = { address, hasAllListeners: count === listeners.length, since: count > 0 ? since : undefined };
        this.#targets.set(hostname, target);
      }
    }
  }
}

/** From each listener's name to its address. A line is `<name>::<address>`, and an IPv6 address is in brackets. */
const listenersIn = (listing: string) =>
  new Map(Array.from(listing.matchAll(/^(.*)::(\[[^\]\n]*\]:\d+|[\d.]+:\d+)$/gm), ([, name, at]) => [name!, at!]));
