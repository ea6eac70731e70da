// What may be stored, and storing it. A request is checked as a whole before anything is written.
import { isDeepStrictEqual } from "node:util";
import { API_OWNER, type WritePlan, type Written, type Internals } from "../control-plane/internals.ts";
import { REDACTED, REDACTED_BYTES } from "../envoy/redact.ts";
import { isServiceName } from "../context/tables/workloads.ts";
import { errorText, formatDiagnostic, hasErrors, quoted, type Diagnostic, type Finding } from "../model/diagnostic.ts";
import { KUMA_KINDS } from "../model/kinds/index.ts";
import { displayName, LABELS } from "../model/resource.ts";
import type { Document } from "../model/yaml.ts";
import { ownDiagnostics, placeOf, REGISTERED, traced, type Definition } from "../sources/catalog.ts";
import { ApiError, invalidParameter } from "./errors.ts";
import { definitionOf } from "./reading/listing.ts";
import { writtenContent } from "./reading/shown.ts";
import { addedLabels, asObject, kumaSnis, ownMeta, shownMeta, withLabels } from "./views.ts";

export interface ItemDiagnostic extends Diagnostic {
  /** Which of the request's resources it is about, from 0. */
  item?: number | undefined;
}

export interface WriteResult {
  revision: number;
  diagnostics: ItemDiagnostic[];
  resources: { resource: string; result: "created" | "updated" | "unchanged" | "deleted" }[];
}

const SERVER_SET = new Set(["creationTime", "modificationTime", "kri", "snis", "status"]);
const IMMUTABLE_LABELS = [LABELS.displayName, LABELS.origin, LABELS.kumaZone];
const DNS_ADVICE = 'up to 63 lower-case letters, digits and "-", starting with a letter';
const SNI_PART = /^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/;

/** Kuma's exports hold what its control plane keeps for itself, such as its own signing keys. None of it is of use here. */
export function isKumaRecord({ value }: Document): boolean {
  const { type, kind = type } = asObject(value);
  return typeof kind === "string" && KUMA_KINDS.has(kind) && /^(GlobalSecret|Zone|.*Insight)$/.test(kind);
}

/** Without what a GET adds, so that putting back what was got changes nothing. */
function storedDocument(internals: Internals, { document, parsed: { key = "" } }: Definition): Document {
  const json = asObject(document.value);
  if ("metadata" in json || key === "") return document;
  const added = internals.stored.get(key)?.addedLabels ?? {};
  const stored = Object.fromEntries(Object.entries(json).filter(([field]) => !SERVER_SET.has(field)));
  const labels = asObject(json.labels);
  if (Object.keys(added).length > 0 && Object.entries(added).every(([label, value]) => labels[label] === value)) {
    const own = Object.entries(labels).filter(([label]) => !Object.hasOwn(added, label));
    if (own.length > 0) stored.labels = Object.fromEntries(own);
    else delete stored.labels;
  }
  // So that one written with its mesh equals one that leaves it out.
  const [, mesh] = key.split("/");
  return { value: stored.type === "Mesh" || !mesh ? stored : { mesh, ...stored } };
}

const fault = (path: Finding["path"], message: string, code = "invalid"): Finding => ({
  severity: "error",
  code,
  path,
  inDocument: true,
  message,
});

function labelFaults(internals: Internals, definition: Definition, earlier: Definition | undefined): Finding[] {
  const { labels } = withLabels(ownMeta(definition), addedLabels(definition));
  const before = earlier?.parsed.resource && shownMeta(internals, earlier.parsed.resource).labels;
  // A KRI is made of these, so a change would make it another resource.
  return IMMUTABLE_LABELS.filter((label) => before?.[label] !== undefined && before[label] !== labels[label]).map(
    (label) => fault(["labels", label], `cannot change from ${quoted(before?.[label])}; delete the resource first`),
  );
}

/** What is wrong with storing it, beyond what is wrong with it in a file. */
function storageFaults(internals: Internals, definition: Definition): Finding[] {
  const { key, findings } = definition.parsed;
  if (key === undefined) return [];
  const owners = internals.store.catalog.definitions(key).filter(({ owner }) => owner !== REGISTERED);
  const rival = owners.find(({ owner }) => owner !== API_OWNER);
  if (rival) return [fault(undefined, `comes from ${placeOf(rival)}; change it there`, "not-owner")];
  // In a file, a kind that we do not support is only a warning.
  if (!definition.parsed.resource)
    return hasErrors(findings) ? [] : findings.map((each) => ({ ...each, severity: "error" }));
  const text = JSON.stringify(definition.document.value);
  if ([REDACTED, REDACTED_BYTES].some((marker) => text.includes(`"${marker}"`)))
    return [fault(undefined, `holds ${REDACTED}, which the API shows in place of a key; write the key itself`)];
  return labelFaults(internals, definition, owners[0]);
}

/** What works here, but that Kuma is about to refuse. */
function deprecations(definition: Definition): Finding[] {
  const meta = ownMeta(definition);
  const name = displayName(meta);
  const warning = (path: Finding["path"], message: string): Finding => ({
    ...fault(path, message, "deprecated"),
    severity: "warning",
  });
  if (meta.kind === "MeshTrust" && asObject(definition.parsed.resource?.spec).origin)
    return [warning(["spec", "origin"], "is deprecated, and has no effect; remove it")];
  const snis = kumaSnis(definition, meta);
  if (!snis || isServiceName(name)) return [];
  return [
    warning(["name"], `is deprecated in Kuma; use ${DNS_ADVICE}`),
    ...(SNI_PART.test(name) ? [] : snis).map(({ sni }) =>
      warning(["name"], `gives the SNI ${sni}, which Kuma will refuse; use a name that is one label of a host name`),
    ),
  ];
}

/** Equal for a resource and for what a GET shows of it, which has the defaults and the computed parts of the spec too. */
function meaningOf(internals: Internals, definition: Definition): unknown {
  const { document, parsed } = definition;
  const { kind, labels } = ownMeta(definition);
  // The API shows neither a Secret's data nor Kubernetes' form as it was written.
  if (kind === "Secret" || "metadata" in asObject(document.value) || !parsed.resource) return document.value;
  const content = writtenContent(internals, definition);
  const computed = kind === "MeshService" && { state: undefined, identities: undefined };
  return { ...content, labels, spec: { ...asObject(content.spec), ...computed } };
}

function refusal(diagnostics: readonly Diagnostic[]): ApiError {
  const errors = diagnostics.filter(({ severity }) => severity === "error");
  const conflict = errors.find(({ code }) => code === "not-owner");
  if (conflict) return new ApiError(409, `${conflict.resource} ${conflict.message}`, [], { diagnostics });
  const parameters = errors.map(({ field, message }) => ({ field: field ?? "", reason: message }));
  return new ApiError(400, errors.slice(0, 1).map(formatDiagnostic).join(), parameters, { diagnostics });
}

/** The checks run in the plan, so that they see what another replica may just have stored. */
const written = <Plan extends WritePlan>(internals: Internals, plan: () => Plan) =>
  internals.stored.write(plan).catch((error: unknown) => {
    if (error instanceof ApiError) throw error;
    internals.logger.error({ err: error }, "cannot store what the API was sent");
    throw new ApiError(503, errorText(error));
  });

const isLeftOut = ({ document, parsed }: Definition) => parsed.skipped || (!parsed.resource && isKumaRecord(document));

function planPut(internals: Internals, documents: readonly Document[]) {
  const { catalog } = internals.store;
  const stored = catalog.read(API_OWNER, documents).map((definition) => storedDocument(internals, definition));
  const all = catalog.read(API_OWNER, stored);
  const items = new Map(all.map((definition, index) => [definition, index]));
  const definitions = all.filter((definition) => !isLeftOut(definition));
  const byKey = new Map(definitions.map((definition) => [definition.parsed.key ?? "", definition]));
  const found = definitions.flatMap((definition) => {
    const { key } = definition.parsed;
    const isRepeated = key !== undefined && byKey.get(key) !== definition;
    const findings = isRepeated
      ? [fault(undefined, "is given twice; remove or rename one", "duplicate")]
      : [...storageFaults(internals, definition), ...deprecations(definition)];
    const diagnostics = [...ownDiagnostics(definition), ...findings.map((finding) => traced(finding, definition))];
    return diagnostics.map((each) => ({ ...each, item: items.get(definition) }));
  });
  if (hasErrors(found)) throw refusal(found);
  for (const definition of definitions) {
    const { kind, labels } = ownMeta(definition);
    const workload = labels[LABELS.workload];
    if (kind === "Dataplane" && workload && !isServiceName(workload))
      throw new ApiError(400, `${definition.parsed.key}: its kuma.io/workload label is not valid; use ${DNS_ADVICE}`);
  }

  const now = new Date().toISOString();
  const resources: WriteResult["resources"] = [];
  const records = new Map<string, Written>();
  for (const [key, definition] of byKey) {
    const [earlier, document] = [internals.stored.get(key), asObject(definition.document.value)];
    const before = earlier && catalog.definition(key);
    const isSame = before && isDeepStrictEqual(meaningOf(internals, before), meaningOf(internals, definition));
    const same = isSame ? earlier : undefined;
    resources.push({ resource: key, result: same ? "unchanged" : earlier ? "updated" : "created" });
    // Even an unchanged one is written, since this replica may be behind the store.
    records.set(
      key,
      same ?? {
        document,
        addedLabels: addedLabels(definition),
        creationTime: earlier?.creationTime || now,
        modificationTime: now,
      },
    );
  }
  const itemOf = new Map(Array.from(byKey, ([key, definition]) => [key, items.get(definition)]));
  const ofSkipped = all.flatMap((definition, item) =>
    isLeftOut(definition) ? ownDiagnostics(definition).map((each) => ({ ...each, item })) : [],
  );
  const deprecated = found.filter(({ code }) => code === "deprecated");
  return { records, resources, itemOf, notices: [...deprecated, ...ofSkipped] };
}

/** Stores all of them as one revision, or refuses them all. Kuma's own records, and Kubernetes kinds that we do not read, are left out. */
export async function putResources(
  internals: Internals,
  documents: readonly Document[],
  by: string,
): Promise<WriteResult> {
  const { revision, diagnostics, plan } = await written(internals, () => ({ ...planPut(internals, documents), by }));
  const placed = diagnostics.map((each) => ({ ...each, item: plan.itemOf.get(each.resource ?? "") }));
  return { revision, resources: plan.resources, diagnostics: [...placed, ...plan.notices] };
}

function planDeletion(internals: Internals, keys: readonly string[]) {
  const { catalog } = internals.store;
  const doomed = new Map(keys.map((key) => [key, undefined]));
  for (const key of keys) {
    if (catalog.definition(key)?.owner === REGISTERED)
      throw new ApiError(409, `${key} was registered by its proxy; stop the proxy, or revoke its token`);
    // If a file defines it too, deleting the stored one settles the conflict.
    if (!catalog.definitions(key).some(({ owner }) => owner === API_OWNER))
      throw new ApiError(409, `${key} comes from ${placeOf(definitionOf(internals, key))}; remove it there`);
    const [kind, mesh] = key.split("/");
    // Without its Mesh, `default` would be implied again, and so lose its mutual TLS.
    const isLast = kind === "Mesh" && catalog.definitions(key).length === 1;
    const member = isLast && catalog.keys(`Dataplane/${mesh}/`).find((each) => !doomed.has(each));
    if (member) throw invalidParameter("mesh", `still has Dataplanes, such as ${member}; delete them first`, "path");
  }
  return { records: doomed };
}

export async function deleteResources(internals: Internals, keys: readonly string[], by: string): Promise<WriteResult> {
  const { plan, ...result } = await written(internals, () => ({ ...planDeletion(internals, keys), by }));
  return { ...result, resources: [...plan.records.keys()].map((resource) => ({ resource, result: "deleted" })) };
}
