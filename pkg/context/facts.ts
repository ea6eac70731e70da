// Plugins' facts. Like ours in `tables/`, each key of one is a derivation in a graph, and records what it reads.
// We know our own facts' keys, and so derive them with each snapshot. A plugin's is derived when it is asked for.
import { Graph, type Derivation } from "../incremental/graph.ts";
import { STALE } from "../incremental/node.ts";
import { compareText, errorText, quoted } from "../model/diagnostic.ts";
import { sameItems } from "../util/lists.ts";
import { plainData, synchronous } from "../util/results.ts";
import {
  FactError,
  factResults,
  sameOutcome,
  UNUSED_FACTS_AT_MOST,
  type FactQuery,
  type Outcome,
  type Read,
  type SharedResult,
} from "./fact-results.ts";
import { builtInContext, type FactPlugin, type MeshContext } from "./mesh-context.ts";
import type { MeshState, Reader } from "./state.ts";

// Well within the stack, so that a fact that never stops reading others is reported by name.
const DEPTH_AT_MOST = 300;
const NAMED_AT_MOST = 8;

// Facts are told apart by object, since two packages may choose one name.
const factNumbers = new WeakMap<FactPlugin, number>();
let factsSeen = 0;

function queryOf(fact: FactPlugin, given: unknown): FactQuery {
  if (fact?.defines !== "fact") throw new TypeError("mesh.fact takes a fact from defineFact, and then its key");
  if (!factNumbers.has(fact)) factNumbers.set(fact, factsSeen++);
  const number = factNumbers.get(fact);
  if (typeof given === "string" || typeof given === "number")
    return { fact, key: given, id: `${number} ${typeof given} ${given}` };
  // A copy, since the key is frozen and kept.
  const key = plainData(structuredClone(given), "a fact's key");
  return { fact, key, id: `${number} ${JSON.stringify(key)}` };
}

const labelOf = ({ fact, key }: FactQuery) => quoted(fact.name) + (key === undefined ? "" : ` for ${quoted(key)}`);

/** It starts at the same fact whichever was asked for first, so that it is reported once. */
function cycleError(queries: readonly FactQuery[]): FactError {
  const labels = queries.map(labelOf);
  const start = labels.indexOf(labels.toSorted(compareText)[0]!);
  const [first, ...others] = [...labels.slice(start), ...labels.slice(0, start)];
  const way = others.length > NAMED_AT_MOST ? [...others.slice(0, NAMED_AT_MOST), "others"] : others;
  return new FactError(`the fact ${first} reads itself${way.length > 0 ? `, by way of ${way.join(", then ")}` : ""}`);
}

function contextOver(reader: Reader, read: (query: FactQuery) => Outcome): MeshContext {
  const fact = (plugin: FactPlugin, key?: unknown) => {
    const { value, error } = read(queryOf(plugin, key));
    if (error) throw error;
    return value;
  };
  return Object.freeze(Object.assign(builtInContext(reader), { fact: fact as MeshContext["fact"] }));
}

/** A fact that is being computed. */
interface Frame {
  readonly query: FactQuery;
  reads: Read[];
  /** It is in a cycle, or too deep, and fails even if it catches the error. */
  fault?: FactError;
}

/** The facts of one mesh in one graph. `reader` gives the rows of `current()`, and records the reads in that graph. */
export class Facts {
  readonly #graph: Graph;
  readonly #reader: Reader;
  readonly #current: () => MeshState;
  /** The graph is the connected proxies', and holds what they use for as long as they do. */
  readonly #isServing: boolean;
  readonly #frames: Frame[] = [];

  constructor(graph: Graph, reader: Reader, current: () => MeshState, isServing = false) {
    this.#graph = graph;
    this.#reader = reader;
    this.#current = current;
    this.#isServing = isServing;
  }

  /**
   * The mesh as it is now, for good. Each derivation needs one of its own: if two shared one, what the first put in
   * a WeakMap under it would reach the second without the reads behind it.
   */
  context(onRead?: (read: Read) => void): MeshContext {
    const state = this.#current();
    const isCurrent = () => this.#current().tables === state.tables;
    const source = () => (isCurrent() ? this.#reader : state);
    const reader: Reader = {
      mesh: state.mesh,
      peek: (table, key) => state.get(table, key),
      get(table, key) {
        const row = source().get(table, key);
        onRead?.({ table, key, row });
        return row;
      },
      keys(table) {
        const keys = [...source().keys(table)];
        onRead?.({ table, keys });
        return keys;
      },
    };
    return contextOver(reader, (query) => (isCurrent() ? this : factsAt(state)).read(query, onRead));
  }

  get isOvergrown(): boolean {
    return this.#frames.length === 0 && this.#graph.size > UNUSED_FACTS_AT_MOST;
  }

  read(query: FactQuery, onRead?: (read: Read) => void): Outcome {
    const frames = this.#frames;
    const start = frames.findIndex((frame) => frame.query.id === query.id);
    if (start >= 0) return this.#fail(frames.slice(start), cycleError(frames.slice(start).map((each) => each.query)));
    if (frames.length >= DEPTH_AT_MOST) {
      const message = `the fact ${labelOf(frames[0]!.query)} reads facts more than ${DEPTH_AT_MOST} deep`;
      return this.#fail(frames, new FactError(message));
    }
    const derivation = this.#derivation(query);
    // The graph would check a suspect's reads by itself, and a cycle through those would not show in the frames.
    if (frames.length > 0 && !derivation.current) derivation.state = STALE;
    const outcome = this.#graph.read(derivation);
    onRead?.({ query, outcome });
    return outcome;
  }

  #derivation(query: FactQuery): Derivation<Outcome> {
    let shared: SharedResult | undefined;
    const derive = () => {
      const results = factResults(this.#current());
      shared ??= results.shared(query.id);
      const outcome = this.#derive(query, shared);
      if (!this.#isServing) results.keep(shared);
      return outcome;
    };
    return this.#graph.derivation(`${this.#reader.mesh} fact ${query.id}`, derive, sameOutcome);
  }

  /** The innermost fact cannot depend on the outer ones, so to heal it depends on what led them to it. */
  #fail(frames: readonly Frame[], error: FactError): Outcome {
    for (const frame of frames) {
      frame.fault = error;
      for (const read of frame.reads) this.#stillHolds(read);
    }
    return { error };
  }

  /** Makes a read again, which also records it in the graph. */
  #stillHolds(read: Read, onRead?: (read: Read) => void): boolean {
    if ("query" in read) return sameOutcome(this.read(read.query, onRead), read.outcome);
    onRead?.(read);
    if ("keys" in read) return sameItems([...this.#reader.keys(read.table)], read.keys);
    return this.#reader.get(read.table, read.key) === read.row;
  }

  #derive(query: FactQuery, shared: SharedResult): Outcome {
    const [{ newest }, { serial }] = [shared, this.#current()];
    const frame: Frame = { query, reads: [] };
    const record = (read: Read) => {
      // A fact may have retained its mesh, and another may use that later.
      if (this.#frames.at(-1) === frame) frame.reads.push(read);
    };
    this.#frames.push(frame);
    try {
      const holds = newest?.reads.every((read) => this.#stillHolds(read, record));
      if (frame.fault) return { error: frame.fault };
      if (newest && holds) return newest.outcome;
      frame.reads = [];
      const outcome = computed(query, this.context(record));
      if (frame.fault) return { error: frame.fault };
      if (serial >= (newest?.serial ?? 0)) shared.newest = { serial, reads: frame.reads, outcome };
      return outcome;
    } finally {
      this.#frames.pop();
    }
  }
}

function computed(query: FactQuery, mesh: MeshContext): Outcome {
  const compute = query.fact.compute as (mesh: MeshContext, key: unknown) => unknown;
  try {
    return { value: plainData(synchronous(compute(mesh, query.key), "it"), "its result") };
  } catch (error) {
    // It already names the fact that was first to fail.
    if (error instanceof FactError) return { error };
    return { error: new FactError(`the fact ${labelOf(query)} failed: ${errorText(error)}`, { cause: error }) };
  }
}

const byState = new WeakMap<MeshState, Facts>();

/** For one state alone. Nothing in its graph ever changes, so to shed what is unused it starts a new one. */
function factsAt(state: MeshState): Facts {
  let facts = byState.get(state);
  if (!facts || facts.isOvergrown) byState.set(state, (facts = new Facts(new Graph(), state, () => state)));
  return facts;
}

/** What a program is given of one state. */
export const meshContext = (state: MeshState): MeshContext => contextOver(state, (query) => factsAt(state).read(query));
