import { isDeepStrictEqual } from "node:util";
import { Map as ImmutableMap } from "immutable";
import { Graph, type Derivation, type Watcher } from "../incremental/graph.ts";
import { CLUSTER_WIDE } from "../model/kinds/kubernetes.ts";
import type { Resource, ResourceChange } from "../model/resource.ts";
import type { Steps } from "../util/steps.ts";
import { Draft } from "./draft.ts";
import type { Filing } from "./indexes.ts";
import { EMPTY_SNAPSHOT, meshState, type Reader, type Snapshot } from "./state.ts";
import type { MeshContextOptions, Derived, BuiltInFact, FactSources, ModeOf } from "./tables/fact.ts";
import { IDENTITIES } from "./tables/identities.ts";
import { SERVICES } from "./tables/service-rows.ts";
import { filingOf } from "./tables/services.ts";
import { KEY_LIST, recordStep, RowInputs, TrackedReader, type RowId } from "./tracking.ts";

/** What the layer above knows of policies. */
interface PolicyFacts {
  modeOf?: ModeOf;
  filingOf?(reader: Reader, resource: Resource): Filing | undefined;
  /** Derived after all of ours. */
  routes?: BuiltInFact;
}

/** The way from one snapshot to the next. */
export interface Step {
  readonly changes: readonly ResourceChange[];
  readonly snapshot: Snapshot;
  /** The rows that differ. */
  readonly changed: readonly RowId[];
  /** The services that were derived again. */
  readonly services: readonly { mesh: string; id: string }[];
}

/** A fact reads only the resources, and the rows of the facts before it. */
const BUILT_IN_FACTS = [IDENTITIES, SERVICES];

/** One key of one fact in one mesh, with the rows that it last gave. */
class Tracked implements Watcher {
  position = 0;
  written: Derived | undefined;
  readonly derivation: Derivation<Derived | undefined>;
  readonly fact: BuiltInFact;
  readonly mesh: string;
  readonly key: string;

  constructor(derivation: Derivation<Derived | undefined>, fact: BuiltInFact, mesh: string, key: string) {
    this.derivation = derivation;
    this.fact = fact;
    this.mesh = mesh;
    this.key = key;
  }

  /** The builder reads every suspect itself, and writes whatever comes out. */
  changed(): void {}
}

/** Makes each snapshot from the one before. Only the facts that read a changed row are derived again. */
export class SnapshotBuilder {
  snapshot = EMPTY_SNAPSHOT;
  readonly graph = new Graph();
  protocolsComputed = 0;
  readonly #options: MeshContextOptions & PolicyFacts;
  readonly #facts: readonly BuiltInFact[];
  readonly #inputs = new RowInputs(this.graph);
  readonly #drafts = new Map<string, Draft>();
  readonly #cluster = this.#reader(CLUSTER_WIDE);
  #changed: RowId[] = [];

  constructor(options: MeshContextOptions & PolicyFacts = {}) {
    this.#options = options;
    this.#facts = BUILT_IN_FACTS.concat(options.routes ?? []);
  }

  /** An empty one with the same options. */
  another(): SnapshotBuilder {
    return new SnapshotBuilder(this.#options);
  }

  /** One call must end before the next begins. Until then `snapshot` stays as it was. */
  *apply(changes: readonly ResourceChange[]): Steps<Step> {
    const { graph, snapshot: before } = this;
    const [changed, services]: [RowId[], { mesh: string; id: string }[]] = [(this.#changed = []), []];
    for (const change of changes) yield this.#store(change);
    for (const fact of this.#facts) {
      for (const derivation of graph.suspects) {
        const tracked = derivation.watchers?.[0];
        if (!(tracked instanceof Tracked) || tracked.fact !== fact) continue;
        graph.suspects.delete(derivation);
        if (this.#write(tracked) && fact === SERVICES) services.push({ mesh: tracked.mesh, id: tracked.key });
        yield;
      }
    }
    yield* this.#inputs.sweep();
    // A mesh in which nothing changed keeps its state, which others cache by.
    for (const [mesh, draft] of [...this.#drafts].filter(([, each]) => each.isChanged))
      this.snapshot = draft.tables.resources.isEmpty()
        ? this.snapshot.delete(mesh)
        : this.snapshot.set(mesh, draft.finished());
    recordStep(before, this.snapshot, changed);
    this.#drafts.clear();
    this.#changed = [];
    return { changes, snapshot: this.snapshot, changed, services };
  }

  #reader(mesh: string): Reader {
    return new TrackedReader(mesh, this.#inputs, () => this.#drafts.get(mesh) ?? meshState(this.snapshot, mesh));
  }

  #draft(mesh: string): Draft {
    const known = this.#drafts.get(mesh);
    if (known) return known;
    // Every new row changes its table's list of keys, and everyone who follows the step reads each entry.
    const listed = new Set<string>();
    const draft = new Draft(meshState(this.snapshot, mesh), (row) => {
      this.#inputs.invalidate(row);
      if (row.key === KEY_LIST && listed.has(row.table)) return;
      if (row.key === KEY_LIST) listed.add(row.table);
      this.#changed.push(row);
    });
    this.#drafts.set(mesh, draft);
    return draft;
  }

  #store({ before, after }: ResourceChange): void {
    const resource = after ?? before;
    if (!resource) return;
    const { kind, mesh, name } = resource;
    const draft = this.#draft(mesh);
    const ofKind = draft.get("kinds", kind) ?? ImmutableMap();
    const next = after ? ofKind.set(name, after) : ofKind.delete(name);
    draft.set("kinds", kind, next.isEmpty() ? undefined : next);
    draft.set("resources", `${kind}/${name}`, after);
    if (resource.isCustom)
      draft.update("custom", `${kind}/${name}`, after && { name, labels: after.labels, spec: after.spec });
    const [was, is] = [before, after].map(
      (each) => each && (this.#options.filingOf?.(draft, each) ?? filingOf(draft, each)),
    );
    draft.reindex((is ?? was)!.item, was?.possible ?? was?.terms ?? [], is?.terms ?? []);
    for (const fact of this.#facts) for (const key of after ? fact.keysOf(after) : []) this.#track(fact, mesh, key);
  }

  #track(fact: BuiltInFact, mesh: string, key: string): void {
    const derivation = this.graph.derivation(`${mesh} ${fact.name} ${key}`, () =>
      fact.derive(this.#sources(mesh), key),
    );
    if (derivation.watchers) return;
    this.graph.watch(derivation, new Tracked(derivation, fact, mesh, key));
    this.graph.suspects.add(derivation);
  }

  #sources(mesh: string): FactSources {
    const { backendProtocol, zonalAffinity, modeOf } = this.#options;
    const decideOnce = <T>(grounds: string, decide: () => T) => {
      const derivation = this.graph.derivation(`${mesh} protocol ${grounds}`, decide);
      if (!derivation.current) this.protocolsComputed++;
      return this.graph.read(derivation);
    };
    return { backendProtocol, zonalAffinity, modeOf, reader: this.#reader(mesh), cluster: this.#cluster, decideOnce };
  }

  /** Returns whether the fact has any rows, or had. */
  #write(tracked: Tracked): boolean {
    const { derivation, mesh, key, written: before } = tracked;
    const [after, draft] = [this.graph.read(derivation), this.#draft(mesh)];
    const kept = new Set(after?.rows.map(([table, row]) => `${table} ${row}`));
    for (const [table, row] of before?.rows ?? []) if (!kept.has(`${table} ${row}`)) draft.set(table, row, undefined);
    for (const [table, row, value] of after?.rows ?? []) draft.update(table, row, value);
    draft.reindex(key, before?.terms ?? [], after?.terms ?? []);
    if (!isDeepStrictEqual(before?.entries, after?.entries)) {
      for (const [term, item] of before?.entries ?? []) draft.reindex(item, [term], []);
      for (const [term, item] of after?.entries ?? []) draft.reindex(item, [], [term]);
    }
    tracked.written = after;
    if (!after) this.graph.unwatch(derivation, tracked);
    return (before ?? after) !== undefined;
  }
}
