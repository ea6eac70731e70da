import { isDeepStrictEqual } from "node:util";
import { withKeysHidden } from "../envoy/redact.ts";
import { compareText, fieldName, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import { parsedResource, type Parsed } from "../model/documents.ts";
import { isKind } from "../model/kinds/index.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { withNotPlainRefused } from "../model/not-plain.ts";
import { shareItems } from "../model/plain.ts";
import { BROKEN, resourceKey, type Kind, type Resource, type ResourceChange } from "../model/resource.ts";
import type { Document } from "../model/yaml.ts";
import { append, kept } from "../util/lists.ts";
import { flatMapInSteps, runInSlices } from "../util/steps.ts";
import { parsedRoute } from "./gateway-api/route.ts";

/** One definition of a resource. */
export interface Definition {
  /** Who says so: a file's path, or a name for some other source. */
  readonly owner: string;
  readonly document: Document;
  readonly parsed: Parsed;
}

export interface Outcome {
  changes: ResourceChange[];
  /** Faults that belong to no resource that we can name. Ask `diagnosticsOf` for the others. */
  diagnostics: Diagnostic[];
  /** The resources that they define. */
  keys: string[];
}

interface Entry {
  definitions: Definition[];
  /** The last good version, or a stand-in. */
  served: Resource | undefined;
  /** The definition that `served` was read from, unless that is a stand-in. */
  lastGood: Definition | undefined;
  /** Kept from the first time that all are listed, since a page that is open asks every second. */
  diagnostics?: readonly Diagnostic[];
}

/** The owner of the Dataplanes that proxies bring. It gives way to any other. */
export const REGISTERED = "a proxy's registration";

/** The owner of what is derived from Pods. It goes before any other, so that a Pod's token gets no other Dataplane. */
export const PODS = "the cluster's Pods";

export const placeOf = ({ document, owner }: Definition) =>
  document.file === undefined ? owner : `${document.file}:${document.line?.([]) ?? 1}`;

export function traced(finding: Finding, definition: Definition | undefined): Diagnostic {
  const { severity, code, message, path, inDocument } = finding;
  const full = path && [...(inDocument ? [] : (definition?.parsed.specPath ?? [])), ...path];
  // A key that is typed in the wrong field would be quoted in the message, the field or the resource's name.
  return withKeysHidden({
    severity,
    code,
    resource: finding.resource ?? definition?.parsed.key ?? null,
    file: definition?.document.file ?? null,
    line: definition?.document.line?.(full ?? []) ?? null,
    field: full?.length ? fieldName(full) : null,
    message,
  });
}

/** Every source's definitions, and from them the one version of each resource that is served. */
export class Catalog {
  readonly kinds: ReadonlyMap<string, Kind>;
  readonly #entries = new Map<string, Entry>();
  readonly #keysByOwner = new Map<string, Set<string>>();
  readonly #strays = new Map<string, Diagnostic[]>();
  readonly #skipped = new Map<string, number>();
  /** By mesh, how many of the served resources guard traffic. */
  readonly #guards = new Map<string, number>();
  readonly #parsed = new WeakMap<Document, Parsed>();

  constructor(kinds: ReadonlyMap<string, Kind>) {
    this.kinds = kinds;
  }

  /** How many documents are of Kubernetes kinds that are none of our business. */
  get skipped(): number {
    return [...this.#skipped.values()].reduce((sum, count) => sum + count, 0);
  }

  isGuard({ kind }: Resource): boolean {
    return kind === BROKEN || this.kinds.get(kind)?.guardsTraffic === true;
  }

  hasGuards(mesh: string): boolean {
    return this.#guards.has(mesh);
  }

  /** Adds or updates some of an owner's resources. */
  put(owner: string, documents: readonly Document[]): Outcome {
    return this.#write(owner, this.read(owner, documents));
  }

  /** Like `put`, but refuses a resource that another owner defines, for a caller who is there to be told. */
  claim(owner: string, documents: readonly Document[]): Outcome {
    const refusals: Diagnostic[] = [];
    const free = this.read(owner, documents).filter(({ parsed: { key = "" } }) => {
      const refusal = this.rivalry(owner, key);
      if (refusal) refusals.push(refusal);
      return !refusal;
    });
    const outcome = this.#write(owner, free);
    return { ...outcome, diagnostics: [...refusals, ...outcome.diagnostics] };
  }

  /** Why the owner may not define the resource, if another already does. */
  rivalry(owner: string, key: string): Diagnostic | undefined {
    const rival = this.definitions(key).find((other) => other.owner !== owner && other.owner !== REGISTERED);
    if (!rival) return undefined;
    const message = `is already defined in ${placeOf(rival)}; change it there, or rename this one`;
    return traced({ severity: "error", code: "not-owner", resource: key, message }, undefined);
  }

  /** Adds or updates resources that the control plane made itself, and that no user can write. */
  putOwn(owner: string, resources: readonly Resource[]): Outcome {
    const definitions = resources.map((resource) => ({
      owner,
      document: { value: undefined },
      parsed: { key: resourceKey(resource), resource, specPath: [], findings: [] },
    }));
    return this.#write(owner, definitions);
  }

  /** Adds or updates a resource that its owner has read for itself. */
  putRead(definition: Definition): Outcome {
    return this.#write(definition.owner, [definition]);
  }

  /** Sets all of an owner's resources, and what there is to say about the owner itself. */
  replace(owner: string, documents: readonly Document[], notices: readonly Diagnostic[] = []): Outcome {
    const definitions = this.read(owner, documents);
    const outcome = this.#write(owner, definitions);
    const unnamed = definitions.filter(({ parsed }) => parsed.key === undefined);
    const diagnostics = [...outcome.diagnostics, ...notices];
    this.#strays.set(owner, diagnostics);
    this.#skipped.set(owner, unnamed.filter(({ parsed }) => parsed.skipped).length);
    if (documents.length + notices.length === 0) for (const table of [this.#strays, this.#skipped]) table.delete(owner);
    const written = new Set(outcome.keys);
    const gone = [...(this.#keysByOwner.get(owner) ?? [])].filter((key) => !written.has(key));
    return { ...outcome, diagnostics, changes: [...outcome.changes, ...this.remove(owner, gone).changes] };
  }

  /** The owner cannot be read at all. It keeps its resources. */
  fail(owner: string, diagnostic: Diagnostic): Outcome {
    this.#strays.set(owner, [diagnostic]);
    return { changes: [], diagnostics: [diagnostic], keys: [] };
  }

  remove(owner: string, keys: readonly string[]): Outcome {
    const owned = this.#keysByOwner.get(owner);
    const changes = keys.flatMap((key) => (owned?.delete(key) ? this.#define(key, owner, []) : []));
    if (owned?.size === 0) this.#keysByOwner.delete(owner);
    return { changes, diagnostics: [], keys: [] };
  }

  /** What an owner defines now. */
  ownedBy(owner: string): Definition[] {
    const keys = [...(this.#keysByOwner.get(owner) ?? [])];
    return keys.flatMap((key) => this.definitions(key).filter((definition) => definition.owner === owner));
  }

  /** How the served version of a resource would change, if these were all of its definitions. */
  preview(key: string, definitions: readonly Definition[]): ResourceChange {
    const before = this.#entries.get(key)?.served;
    const after = versionToServe(inForce(definitions), before);
    return { before, after: isDeepStrictEqual(before, after) ? before : after };
  }

  definition(key: string | undefined): Definition | undefined {
    return this.#entries.get(key ?? "")?.definitions[0];
  }

  /** The definition that is in force, which is an earlier one while the latest is invalid. */
  lastGood(key: string): Definition | undefined {
    return this.#entries.get(key)?.lastGood;
  }

  /** More than one, if owners compete for it. */
  definitions(key: string): readonly Definition[] {
    return this.#entries.get(key)?.definitions ?? [];
  }

  /** The resources whose keys start with this, valid or not, in order. */
  keys(prefix: string): string[] {
    return [...this.#entries.keys()].filter((key) => key.startsWith(prefix)).toSorted();
  }

  diagnostics(): Diagnostic[] {
    return [
      ...[...this.#strays.values()].flat(),
      ...[...this.#entries].flatMap(([key, entry]) => (entry.diagnostics ??= kept(this.diagnosticsOf(key)))),
    ];
  }

  /** What these documents would define. It changes nothing. */
  read(owner: string, documents: readonly Document[]): Definition[] {
    return documents.map((document) => {
      const kinds = document.kind ? new Map([[document.kind.name, document.kind]]) : this.kinds;
      const parsed =
        this.#parsed.get(document) ??
        withNotPlainRefused(
          parsedRoute(document.value, kinds) ?? parsedResource(document.value, kinds),
          document.notPlain,
        );
      this.#parsed.set(document, parsed);
      return { owner, document, parsed };
    });
  }

  /** Lets the event loop turn meanwhile. Reading or writing the same documents afterwards does not validate them again. */
  async validateInSlices(documents: readonly Document[]): Promise<void> {
    const known = new Map<string, unknown>();
    const read = (document: Document) => {
      if (!document.notPlain?.length) shareItems(document.value, known);
      return this.read("", [document]);
    };
    await runInSlices(flatMapInSteps(documents, read));
  }

  #write(owner: string, definitions: readonly Definition[]): Outcome {
    const byKey = new Map<string, Definition[]>();
    const diagnostics: Diagnostic[] = [];
    for (const definition of definitions) {
      const { key } = definition.parsed;
      if (key === undefined) diagnostics.push(...ownDiagnostics(definition));
      else append(byKey, key, definition);
    }
    const changes: ResourceChange[] = [];
    const owned = this.#keysByOwner.get(owner) ?? new Set();
    for (const [key, own] of byKey) {
      this.#keysByOwner.set(owner, owned.add(key));
      changes.push(...this.#define(key, owner, own));
    }
    return { changes, diagnostics, keys: [...byKey.keys()] };
  }

  #define(key: string, owner: string, own: Definition[]): ResourceChange[] {
    const all = [...this.definitions(key).filter((other) => other.owner !== owner), ...own];
    const definitions = inForce(all);
    if (definitions.length < all.length) this.#keysByOwner.get(REGISTERED)?.delete(key);
    const { before, after } = this.preview(key, definitions);
    const [first] = definitions;
    const { resource, fallback } = first?.parsed ?? {};
    const isFirst =
      first?.owner === PODS ||
      (definitions.length === 1 && resource) ||
      (after && (after === resource || after === fallback));
    const lastGood = isFirst ? first : this.lastGood(key);
    if (first) this.#entries.set(key, { definitions, served: after, lastGood });
    else this.#entries.delete(key);
    if (after === before) return [];
    this.#countGuard(before, -1);
    this.#countGuard(after, 1);
    // A stand-in is stored under another kind than what it stands for.
    return before && after && before.kind !== after.kind
      ? [
          { before, after: undefined },
          { before: undefined, after },
        ]
      : [{ before, after }];
  }

  #countGuard(resource: Resource | undefined, by: number): void {
    if (!resource || !this.isGuard(resource)) return;
    // An edit of any Mesh is treated as a guard's, but one without mutual TLS keeps nobody out.
    if (isKind(MESH, resource) && !resource.spec.mtls) return;
    const count = (this.#guards.get(resource.mesh) ?? 0) + by;
    if (count > 0) this.#guards.set(resource.mesh, count);
    else this.#guards.delete(resource.mesh);
  }

  diagnosticsOf(key: string): Diagnostic[] {
    const definitions = this.#entries.get(key)?.definitions ?? [];
    const duplicates = definitions.slice(1).map((definition) => {
      const message = `is defined twice, in ${placeOf(definitions[0] ?? definition)} and in ${placeOf(definition)}; remove or rename one`;
      return traced({ severity: "error", code: "duplicate", message }, definition);
    });
    return [...definitions.flatMap(ownDiagnostics), ...duplicates];
  }
}

const inForce = (definitions: readonly Definition[]) =>
  definitions
    .filter(({ owner }) => owner !== REGISTERED || definitions.length === 1)
    .toSorted((a, b) => Number(b.owner === PODS) - Number(a.owner === PODS) || compareText(a.owner, b.owner));

export const ownDiagnostics = (definition: Definition) =>
  definition.parsed.findings.map((finding) => traced(finding, definition));

function versionToServe(definitions: readonly Definition[], served: Resource | undefined): Resource | undefined {
  const [first] = definitions;
  if (!first) return undefined;
  const { resource, standIn, fallback } = first.parsed;
  if (first.owner === PODS || (definitions.length === 1 && resource)) return resource;
  const lastGood = served?.kind === BROKEN ? undefined : served;
  // Of two rival guards, neither can be trusted to be the one that was meant.
  return lastGood ?? standIn ?? resource ?? fallback;
}
