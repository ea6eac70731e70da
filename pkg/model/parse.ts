import { z } from "zod";
import { deepFrozen, isObject } from "../util/plain.ts";
import { withDefaults } from "./defaults.ts";
import { errorText, hasErrors, quoted, type Finding, type Path } from "./diagnostic.ts";
import { ignored, labels, text } from "./fields.ts";
import { foreignFindings } from "./foreign.ts";
import { KUMA_GUARD_KINDS, KUMA_KINDS } from "./kinds/index.ts";
import { CLUSTER_WIDE } from "./kinds/kubernetes.ts";
import { HOSTNAME_GENERATOR } from "./kinds/names.ts";
import { suggestion } from "./nearest.ts";
import {
  BROKEN,
  DEFAULT_MESH,
  LABELS,
  resourceKey,
  type BrokenSpec,
  type Kind,
  type Meta,
  type Resource,
} from "./resource.ts";
import { withSecretsConfined } from "./secret-ref.ts";
import { validated } from "./validate.ts";

/** What one document turned out to be. */
export interface Parsed {
  /** Present if the document says clearly enough which resource it is. */
  key?: string;
  /** Present if it is valid. */
  resource?: Resource;
  /** What must stand in for it while it is in error and has no last good version. */
  standIn?: Resource<BrokenSpec>;
  /** Where the spec is in the document. */
  specPath: Path;
  findings: Finding[];
  /** It is a Kubernetes kind that we do not read. */
  skipped?: boolean;
}

const nameOf = (pattern: RegExp, allowed: string) =>
  text.refine((name) => name.length <= 253 && pattern.test(name), {
    error: ({ input }) =>
      `${quoted(input)} is not a valid name; use up to 253 ${allowed}, starting with a letter or digit`,
  });
const name = nameOf(/^[a-z\d][\w.-]*$/i, 'letters, digits, "-", "_" and "."');
// A proxy's id is `<mesh>.<name>`, so a dot here would make it ambiguous.
const meshName = nameOf(/^[a-z\d][\w-]*$/i, 'letters, digits, "-" and "_"');

const UNIVERSAL_FIELDS = {
  ...ignored("creationTime", "modificationTime", "kri", "snis", "status"),
  type: z.string(),
  name,
  mesh: meshName.optional(),
  labels: labels.optional(),
  annotations: labels.optional(),
};
const universal = z.object({ ...UNIVERSAL_FIELDS, spec: z.unknown().optional() });

const kubernetes = z.object({
  ...ignored("status", "spec"),
  apiVersion: z.string(),
  kind: z.string(),
  mesh: meshName.optional(),
  metadata: z.object({
    ...ignored(
      "creationTimestamp",
      "deletionGracePeriodSeconds",
      "deletionTimestamp",
      "finalizers",
      "generateName",
      "generation",
    ),
    ...ignored("managedFields", "ownerReferences", "resourceVersion", "selfLink", "uid"),
    name,
    namespace: meshName.optional(),
    labels: z
      .object({ [LABELS.mesh]: meshName.optional() })
      .catchall(text)
      .optional(),
    annotations: labels.optional(),
  }),
});

interface Envelope {
  meta: Meta | undefined;
  annotations: Record<string, string>;
  spec: unknown;
  specPath: Path;
  findings: Finding[];
}

const asText = (value: unknown) => text.safeParse(value).data;
const asLabels = (value: unknown) => labels.safeParse(value).data ?? {};

/** The identity is read even from a faulty envelope, so that the resource can keep its last good version. */
function metaOf(
  kind: string,
  written: string | undefined,
  mesh: string | undefined,
  ownLabels: Record<string, string>,
): Meta | undefined {
  if (written === undefined || !name.safeParse(written).success) return undefined;
  const stated = kind === HOSTNAME_GENERATOR.name ? CLUSTER_WIDE : (mesh ?? ownLabels[LABELS.mesh] ?? DEFAULT_MESH);
  return {
    kind,
    name: written,
    mesh: kind === "Mesh" ? written : stated,
    labels: ownLabels,
  };
}

function universalEnvelope(document: Record<string, unknown>, kind: string, flat: boolean): Envelope {
  const entries = Object.entries(document);
  const inEnvelope = (key: string) => !flat || Object.hasOwn(UNIVERSAL_FIELDS, key);
  return {
    meta: metaOf(kind, asText(document.name), asText(document.mesh), asLabels(document.labels)),
    annotations: asLabels(document.annotations),
    spec: flat ? Object.fromEntries(entries.filter(([key]) => !inEnvelope(key))) : (document.spec ?? {}),
    specPath: flat ? [] : ["spec"],
    findings: validated(universal, Object.fromEntries(entries.filter(([key]) => inEnvelope(key)))).findings,
  };
}

function kubernetesEnvelope(document: Record<string, unknown>, kind: string): Envelope {
  const metadata = isObject(document.metadata) ? document.metadata : {};
  const [written, namespace] = [asText(metadata.name), kind === "Mesh" ? undefined : asText(metadata.namespace)];
  const namespaced = written !== undefined && namespace !== undefined;
  const ownLabels = {
    ...asLabels(metadata.labels),
    ...(namespaced && { [LABELS.displayName]: written, [LABELS.namespace]: namespace }),
  };
  const { "kubectl.kubernetes.io/last-applied-configuration": _, ...annotations } = asLabels(metadata.annotations);
  return {
    meta: metaOf(kind, namespaced ? `${written}.${namespace}` : written, asText(document.mesh), ownLabels),
    annotations,
    spec: document.spec ?? {},
    specPath: ["spec"],
    findings: validated(kubernetes, document).findings,
  };
}

function standInFor(meta: Meta, spec: unknown): Resource<BrokenSpec> {
  // A spec that is missing or not a mapping says nothing of its target, and `null` stands for that.
  const targetRef = isObject(spec) ? spec.targetRef : null;
  return deepFrozen({
    ...meta,
    kind: BROKEN,
    name: `${meta.kind}/${meta.name}`,
    annotations: {},
    uses: [],
    spec: { kind: meta.kind, targetRef },
  });
}

function foreignKind(kind: string, known: Iterable<string>): Finding {
  if (KUMA_GUARD_KINDS.has(kind))
    return {
      severity: "error",
      code: "unsupported",
      message: `${kind} is not supported, and ignoring it would be unsafe; remove it`,
    };
  if (KUMA_KINDS.has(kind))
    return { severity: "warning", code: "unsupported", message: `${kind} is not supported; it is ignored` };
  const fix = suggestion(
    kind,
    [...known, ...KUMA_KINDS, ...KUMA_GUARD_KINDS],
    "check the spelling, or load the plugin that provides it",
  );
  return { severity: "error", code: "unknown-kind", message: `${quoted(kind)} is not a known kind; ${fix}` };
}

function parsedSpec(
  kind: Kind,
  { meta, annotations, spec }: Envelope,
  isKubernetes: boolean,
): { resource?: Resource; findings: Finding[] } {
  try {
    const validate = () => {
      const asWritten = validated(kind.schema, spec);
      // An export may have Go's zero value where a default is meant.
      return asWritten.value === undefined && !kind.flat
        ? validated(kind.schema, withDefaults(kind.schema, spec))
        : asWritten;
    };
    const { value, findings: found, uses } = kind.validating?.(validate) ?? validate();
    const findings = kind.reviewed?.(spec, found, uses) ?? found;
    if (!meta || value === undefined) return { findings };
    const computed = (isKubernetes ? kind.kubernetesLabels?.(value, meta) : undefined) ?? { labels: {} };
    if ("finding" in computed) return { findings: [...findings, computed.finding] };
    return {
      findings,
      // A spread that came first would give each resource a hidden class of its own.
      resource: deepFrozen({
        annotations,
        spec: withSecretsConfined(value, meta),
        uses,
        ...meta,
        labels: { ...meta.labels, ...computed.labels },
      }),
    };
  } catch (error) {
    return {
      findings: [
        {
          severity: "error",
          code: "plugin-failed",
          message: `the schema of ${kind.name} threw: ${errorText(error)}; fix the plugin`,
        },
      ],
    };
  }
}

const refusal = (path: Path, message: string): Parsed => ({
  specPath: [],
  findings: [{ severity: "error", code: "invalid", path, inDocument: true, message }],
});

/** Reads a resource in Universal or Kubernetes form. The document must be plain JSON that nobody changes afterwards. */
export function parsedDocument(document: unknown, kinds: ReadonlyMap<string, Kind>): Parsed {
  if (!isObject(document))
    return refusal([], `${quoted(document)} is not a resource; write a mapping with a type and a name`);
  const isKubernetes = "apiVersion" in document || ("kind" in document && !("type" in document));
  const kindField = isKubernetes ? "kind" : "type";
  const kindName = document[kindField];
  if (typeof kindName !== "string")
    return refusal([kindField], "is missing; add the kind of resource, such as Dataplane or MeshTimeout");
  const kind = kinds.get(kindName);
  const { apiVersion } = document;
  if (typeof apiVersion === "string" && !/^(kuma|meshloom)\.io\//.test(apiVersion)) {
    // Other projects have kinds called Mesh or Secret, but one of these is ours under a mistyped version.
    if (!/^Mesh./.test(kindName) || !(kind || KUMA_GUARD_KINDS.has(kindName)))
      return { specPath: [], findings: foreignFindings(apiVersion, kindName, document), skipped: true };
    return refusal(["apiVersion"], `${quoted(apiVersion)} is not the version of ${kindName}; write kuma.io/v1alpha1`);
  }

  const envelope = isKubernetes
    ? kubernetesEnvelope(document, kindName)
    : universalEnvelope(document, kindName, kind ? kind.flat === true : !("spec" in document));
  const { meta, specPath } = envelope;
  const { resource, findings } = kind
    ? parsedSpec(kind, envelope, isKubernetes)
    : {
        resource: undefined,
        findings: [{ ...foreignKind(kindName, kinds.keys()), path: [kindField], inDocument: true }],
      };
  if (kind) findings.push(...envelope.findings.map((finding) => ({ ...finding, inDocument: true })));
  if (kindName === "Mesh" && meta && !meshName.safeParse(meta.name).success) {
    findings.push(
      ...refusal(
        isKubernetes ? ["metadata", "name"] : ["name"],
        'has a dot, which would make proxy ids ambiguous; use "-" instead',
      ).findings,
    );
  }
  const guards = kind?.guardsTraffic ?? KUMA_GUARD_KINDS.has(kindName);
  // A guard with no readable name still must not be lost.
  const identity =
    meta ?? (guards && kindName !== "Mesh" ? metaOf(kindName, "unnamed", asText(document.mesh), {}) : undefined);
  return {
    key: identity && resourceKey(identity),
    resource: hasErrors(findings) ? undefined : resource,
    standIn: identity && guards ? standInFor(identity, envelope.spec) : undefined,
    specPath,
    findings,
  };
}
