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
const REMEMBERED_AT_MOST = 10_000;

interface ListenerDump {
  configs?: { name: string; active_state?: { listener: { metadata: { filter_metadata: Metadata } } } }[];
}
type Metadata = Record<typeof NAME_TABLE_METADATA, { entries: string }>;

interface Shard {
  /** The address of the listener that carries it. */
  readonly version: string;
  readonly byHostname: ReadonlyMap<string, NameEntry>;
}

/** A line of Envoy's list is `<name>::<address>`. */
const SHARD_LINE = new RegExp(`^(${NAME_TABLE_LISTENER}\\d+)::(.*)`, "gm");

export class NameTable {
  readonly #admin: CallAdmin;
  /** By the name of the listener that carries it. */
  readonly #shards = new Map<string, Shard>();
  /** Envoy's list of its active listeners, after a newline. Empty while it serves no traffic. */
  #listing = "";
  /** By address, when a query first found that the service had a listener. */
  readonly #firstSeen = new Map<string, number>();
  #refreshing: Promise<void> | undefined;
  #refreshedAt = -Infinity;
  #costMs = 0;

  constructor(admin: CallAdmin) {
    this.#admin = admin;
  }

  /** Envoy serves traffic, and has been sent a table. */
  get isLoaded(): boolean {
    return this.#listing !== "" && this.#shards.size > 0;
  }

  /** The address of the first of the names that is the mesh's, or "pending" if its listeners are not there. */
  async lookUp(names: readonly string[]): Promise<string | undefined> {
    const known = this.#addressOf(names);
    const freshMs = known && known !== "pending" ? FRESH_MS : Math.min(FRESH_MS, REST_FACTOR * this.#costMs);
    if (performance.now() - this.#refreshedAt <= freshMs) return known;
    await this.refresh();
    return this.#addressOf(names);
  }

  refresh(): Promise<void> {
    return (this.#refreshing ??= new Promise((resolve) => {
      const [start, timer] = [performance.now(), setTimeout(resolve, PATIENCE_MS)];
      void this.#read()
        // Envoy is down. Its names are kept, so that they are not taken for the outside world's.
        .catch(() => "")
        .then((listing) => {
          clearTimeout(timer);
          this.#listing = listing;
          [this.#refreshing, this.#refreshedAt, this.#costMs] = [undefined, start, performance.now() - start];
          resolve();
        });
    }));
  }

  #addressOf(names: readonly string[]): string | undefined {
    for (const name of names) {
      for (const { byHostname } of this.#shards.values()) {
        const entry = byHostname.get(name);
        if (entry) return this.#hasListeners(entry) ? entry[0] : "pending";
      }
    }
    return undefined;
  }

  #hasListeners([address, , listeners]: NameEntry): boolean {
    const active = listeners.filter((name) => this.#listing.includes(`\n${name}::`)).length;
    const since = this.#firstSeen.get(address) ?? performance.now();
    if (this.#firstSeen.size >= REMEMBERED_AT_MOST) this.#firstSeen.clear();
    if (active > 0) this.#firstSeen.set(address, since);
    else this.#firstSeen.delete(address);
    return active === listeners.length || (active > 0 && performance.now() - since > STRAGGLERS_MS);
  }

  /** Brings the shards up to date, and returns the list of listeners. */
  async #read(): Promise<string> {
    // An Envoy that is starting lists listeners that take no connections yet.
    if (!["LIVE", "DRAINING"].includes(await envoyState(this.#admin))) return "";
    const listing = `\n${await text(await this.#admin("/listeners"))}`;
    if (listing === this.#listing) return this.#listing;
    const versions = new Map(Array.from(listing.matchAll(SHARD_LINE), ([, name, version]) => [name!, version!]));
    const changed = [...versions.keys()].filter((name) => this.#shards.get(name)?.version !== versions.get(name));
    for (const [name, entries] of changed.length > 0 ? await this.#fetch(changed) : []) {
      const byHostname = new Map(entries.flatMap((entry) => entry[1].map((hostname) => [hostname, entry] as const)));
      // A copy, since a part of a string keeps the whole of it alive.
      this.#shards.set(name, { version: structuredClone(versions.get(name)!), byHostname });
    }
    for (const name of this.#shards.keys()) if (!versions.has(name)) this.#shards.delete(name);
    return listing;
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
}
