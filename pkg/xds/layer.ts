import { wrappedDigest, type EncodedResource } from "../envoy/resource.ts";
import { append, NONE } from "../util/lists.ts";

/** Resources by name. `null` hides the resource that a lower layer has under that name. */
interface Entries extends Iterable<[string, EncodedResource | null]> {
  readonly size: number;
  get(name: string): EncodedResource | null | undefined;
  has(name: string): boolean;
  keys(): Iterable<string>;
  values(): Iterable<EncodedResource | null>;
}

/** The types that a resource may name. */
export const REFERRED_TYPES = ["clusters", "routes", "secrets", "extensionConfigs"] as const;
export type ReferredType = (typeof REFERRED_TYPES)[number];

type Referrers = Map<string, EncodedResource[]>;

export const sameVersion = (a: EncodedResource | undefined, b: EncodedResource | undefined): boolean =>
  a === b || (a?.digest === b?.digest && a?.version === b?.version);

const WORTH_KEEPING = 32;
let layersMade = 0;
const digests = new WeakMap<Layer, number>();
const digestOf = ({ digest }: EncodedResource) => digest;

/**
 * The resources of one type, as some entries laid over a lower layer. A layer never changes, so any number of proxies
 * and sessions can point at it, and what is worked out about it is worked out once for all of them.
 */
export class Layer {
  static readonly EMPTY: Layer = new this(new Map(), undefined);
  readonly entries: Entries;
  readonly #below: Layer | undefined;
  // Differences are remembered by number, since a pointer would keep every earlier layer alive.
  readonly #id = layersMade++;
  #comparedWith = -1;
  #changed: readonly string[] = NONE;
  #size: number | undefined;
  #values: readonly EncodedResource[] | undefined;
  #referrers: WeakRef<Referrers> | undefined;

  private constructor(entries: Entries, below: Layer | undefined) {
    this.entries = entries;
    this.#below = below;
  }

  static of(entries: Entries, below = Layer.EMPTY): Layer {
    return entries.size === 0 ? below : new Layer(entries, below);
  }

  /** A layer to take this one's place. Naming the entries that differ saves a search for what changed. */
  successor(entries: Entries, below: Layer, edited: readonly string[]): Layer {
    const layer = Layer.of(entries, below);
    if (layer !== below) layer.#compare(this, edited);
    return layer;
  }

  get size(): number {
    if (this.#size !== undefined) return this.#size;
    let size = this.#below?.size ?? 0;
    for (const [name, entry] of this.entries) size += Number(entry !== null) - Number(this.#below?.has(name) ?? 0);
    return (this.#size = size);
  }

  get digest(): number {
    return this.sum(digestOf, digests);
  }

  /** Adds up a number for each resource, as digests are added. `known` keeps the sums of the large layers. */
  sum(weigh: (resource: EncodedResource) => number, known: WeakMap<Layer, number>): number {
    const below = this.#below;
    if (!below || known.has(this)) return known.get(this) ?? 0;
    let sum = below.sum(weigh, known);
    for (const [name, entry] of this.entries) {
      const hidden = below.get(name);
      sum = wrappedDigest(sum + (entry ? weigh(entry) : 0) - (hidden ? weigh(hidden) : 0));
    }
    if (this.entries.size >= WORTH_KEEPING) known.set(this, sum);
    return sum;
  }

  get(name: string): EncodedResource | undefined {
    const entry = this.entries.get(name);
    return entry === undefined ? this.#below?.get(name) : (entry ?? undefined);
  }

  has(name: string): boolean {
    return this.get(name) !== undefined;
  }

  keys(): string[] {
    return this.values().map(({ name }) => name);
  }

  /** The lower layers' resources come first, so the lists of proxies that share those layers begin alike. */
  values(): readonly EncodedResource[] {
    if (this.#values || !this.#below) return this.#values ?? NONE;
    const [below, own] = [this.#below, [...this.entries.values()].filter((entry) => entry !== null)];
    const covers = below !== Layer.EMPTY && [...this.entries.keys()].some((name) => below.has(name));
    const all = (covers ? below.values().filter(({ name }) => !this.entries.has(name)) : below.values()).concat(own);
    // A proxy's few resources over a large shared layer must not cost it a list of them all, and a short one is soon made.
    return own.length * 8 < all.length || all.length < WORTH_KEEPING ? all : (this.#values = all);
  }

  /** The names that were added, changed or removed since the other layer. */
  changedSince(earlier: Layer): readonly string[] {
    if (earlier === this) return NONE;
    // Not remembered, since every layer would keep a list of all its names.
    if (earlier === Layer.EMPTY) return this.keys();
    if (earlier.#id !== this.#comparedWith) {
      const sameEntries = earlier.entries === this.entries;
      this.#compare(earlier, sameEntries ? NONE : [...this.entries.keys(), ...earlier.entries.keys()]);
    }
    return this.#changed;
  }

  /** The resources that name this one. Some may be hidden by a higher layer. */
  referrers(type: ReferredType, name: string): EncodedResource[] {
    let index = this.#referrers?.deref();
    if (!index) this.#referrers = new WeakRef((index = indexReferences(this.entries)));
    return [...(index.get(`${type} ${name}`) ?? []), ...(this.#below?.referrers(type, name) ?? [])];
  }

  #compare(earlier: Layer, ownNames: readonly string[]): void {
    const lower = (this.#below ?? Layer.EMPTY).changedSince(earlier.#below ?? Layer.EMPTY);
    this.#comparedWith = earlier.#id;
    this.#changed = lower;
    if (ownNames === NONE && !lower.some((name) => this.entries.has(name))) return;
    const names = lower.length + ownNames.length > 1 ? [...new Set(lower.concat(ownNames))] : lower.concat(ownNames);
    this.#changed = names.filter((name) => !sameVersion(this.get(name), earlier.get(name)));
  }
}

function indexReferences(entries: Entries): Referrers {
  const index: Referrers = new Map();
  for (const resource of entries.values()) {
    if (!resource) continue;
    for (const type of REFERRED_TYPES)
      for (const key of (resource[type] ?? NONE).map((name) => `${type} ${name}`)) append(index, key, resource);
  }
  return index;
}
