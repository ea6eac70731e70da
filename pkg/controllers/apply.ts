// What an `apply` from code writes and deletes. Without an owner its resources stay in memory; with one they are stored.
import { isDeepStrictEqual } from "node:util";
import { hasErrors, quoted, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import type { Document } from "../model/yaml.ts";
import { ownDiagnostics, traced, type Definition, type Outcome } from "../sources/catalog.ts";
import { CODE, copyResources, keysOf, type MeshStore, type ResourceRef } from "../sources/mesh-store.ts";
import { append } from "../util/lists.ts";
import { isObject } from "../util/plain.ts";
import { catalogOwner, type StoredResources, type WritePlan, type Written } from "./stored-resources.ts";

export interface ApplyOptions {
  /** Whose resources these are. They are then kept in the store, and nobody else can replace them. */
  owner?: string | undefined;
  /** Also deletes the owner's other resources, in every mesh. */
  prune?: boolean | undefined;
  /** Also deletes these. */
  delete?: readonly ResourceRef[] | undefined;
}

interface ApplyRequest {
  readonly documents: readonly Document[];
  /** Of the entries that could not be copied. */
  readonly refusals: readonly Diagnostic[];
  readonly owner: string | undefined;
  readonly prune: boolean;
  readonly deleted: readonly string[];
}

/** Other applies pass over such an entry. Here that would delete whatever it was meant to be. */
const unreadable = (problem: string) =>
  traced({ severity: "error", code: "invalid", message: `${problem}; correct it, or filter it out` }, undefined);

/** A checked copy, since the caller may change its objects as soon as `apply` returns. */
export function applyRequest(resources: readonly unknown[], options: ApplyOptions = {}): ApplyRequest {
  const { owner, prune = false, delete: refs = [] } = options;
  if (owner !== undefined && (typeof owner !== "string" || !/^\P{C}{1,253}$/u.test(owner)))
    throw new TypeError(`the owner ${quoted(owner)} is not a name; write 1 to 253 characters, such as "consul-sync"`);
  if (typeof prune !== "boolean") throw new TypeError(`prune is ${quoted(prune)}; write true or false`);
  if (prune && owner === undefined)
    throw new TypeError('prune needs an owner whose resources to delete; add one, such as owner: "consul-sync"');
  // What a failed look-up returns must not pass for an empty registry.
  if (prune && !Array.isArray(resources))
    throw new TypeError("prune needs a list of resources; to delete them all, give []");
  const { documents, refusals } = copyResources(resources);
  const holes = prune ? [...resources.entries()].filter(([, each]) => each === undefined || each === null) : [];
  const faults = holes.map(([index]) => unreadable(`resource ${index} is a hole in the list`));
  return { documents, refusals: [...refusals.diagnostics, ...faults], owner, prune, deleted: keysOf(refs) };
}

/** Nothing, if the store should be left as it is. */
function recordFor(owner: string, given: readonly Definition[], earlier: Written | undefined): Written | undefined {
  const findings = given.flatMap(({ parsed }) => parsed.findings);
  // A mistyped kind is nothing to remember, and a stored guard whose plugin is missing must stay one.
  if (findings.some(({ code }) => code === "unknown-kind")) return undefined;
  const documents = given.map(({ document: { value, notPlain } }) => ({ value, notPlain }));
  const value = documents[0]?.value;
  const [document, invalid] =
    documents.length === 1 && !hasErrors(findings) && isObject(value) ? [value] : [earlier?.document, documents];
  if (earlier && isDeepStrictEqual([earlier.document, earlier.invalid], [document, invalid])) return undefined;
  const now = new Date().toISOString();
  return { document, invalid, owner, creationTime: earlier?.creationTime || now, modificationTime: now };
}

const NOTHING_DELETED: Finding = {
  severity: "warning",
  code: "not-deleted",
  message: "nothing was deleted, since some of the resources have errors; correct them, and apply again",
};

export function planApply(
  meshes: MeshStore,
  stored: StoredResources,
  request: ApplyRequest,
): WritePlan & { outcomes(): Outcome[] } {
  const { catalog } = meshes;
  const { documents, owner, prune, deleted } = request;
  const source = owner === undefined ? CODE : catalogOwner(owner);
  const definitions = catalog.read(source, documents);
  const given = new Map<string, Definition[]>();
  for (const definition of definitions) {
    const { key } = definition.parsed;
    if (key !== undefined) append(given, key, definition);
  }

  // A program may delete by name whatever it applied. An owner may delete only its own.
  const isOwned = (key: string) => stored.get(key)?.owner !== undefined;
  const mayDelete = (key: string) =>
    catalog.definitions(key).some((each) => each.owner === source) || (owner === undefined && isOwned(key));
  const message = "is both applied and deleted; leave it out of one list";
  const faults = [
    ...request.refusals,
    ...definitions.flatMap(({ parsed, document }) =>
      prune && parsed.skipped ? unreadable(`${quoted(document.value)} is not of a kind that Meshloom reads`) : [],
    ),
    ...[...given.keys()].flatMap((key) => catalog.rivalry(source, key) ?? []),
    ...meshes.traced(
      deleted.flatMap((resource) =>
        given.has(resource) ? { severity: "error", code: "duplicate", resource, message } : [],
      ),
    ),
  ];
  const undeletable = meshes.deletionRefusals(deleted.filter((key) => !mayDelete(key)));
  const isSound =
    !hasErrors(faults) &&
    !(prune && hasErrors(undeletable)) &&
    !definitions.some(({ parsed }) => hasErrors(parsed.findings)) &&
    [...given.values()].every(({ length }) => length === 1);
  const unwanted = [
    ...deleted.filter(mayDelete),
    ...(prune ? catalog.ownedBy(source).flatMap(({ parsed: { key = "" } }) => (given.has(key) ? [] : key)) : []),
  ];
  const doomed = isSound ? unwanted : [];
  const diagnostics = [...faults, ...undeletable];
  if (doomed.length < unwanted.length) diagnostics.push(traced(NOTHING_DELETED, undefined));

  const records = new Map<string, Written | undefined>(doomed.filter(isOwned).map((key) => [key, undefined]));
  if (owner === undefined)
    return {
      by: CODE,
      records: records.size > 0 ? records : undefined,
      outcomes: () => [
        { changes: [], diagnostics, keys: [] },
        catalog.claim(CODE, documents),
        catalog.remove(CODE, doomed),
      ],
    };
  const keys = [...given.keys()].filter((key) => !catalog.rivalry(source, key));
  for (const key of keys) {
    const record = recordFor(owner, given.get(key) ?? [], stored.get(key));
    if (record) records.set(key, record);
  }
  return {
    by: `the owner ${JSON.stringify(owner)}`,
    records,
    outcomes: () => [{ changes: [], diagnostics: [...diagnostics, ...definitions.flatMap(ownDiagnostics)], keys }],
  };
}
