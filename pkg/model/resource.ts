import type { z } from "zod";
import type { Finding } from "./diagnostic.ts";
import type { Labels } from "./fields.ts";
import type { PluginProtocols } from "./protocol.ts";
import type { Use } from "./validate.ts";

export const DEFAULT_MESH = "default";

export const SYSTEM_NAMESPACE = "kuma-system";

export const LABELS = {
  displayName: "kuma.io/display-name",
  effect: "kuma.io/effect",
  env: "kuma.io/env",
  kumaZone: "kuma.io/zone",
  managedBy: "kuma.io/managed-by",
  mesh: "kuma.io/mesh",
  namespace: "k8s.kuma.io/namespace",
  origin: "kuma.io/origin",
  protocol: "kuma.io/protocol",
  role: "kuma.io/policy-role",
  service: "kuma.io/service",
  workload: "kuma.io/workload",
  zone: "topology.kubernetes.io/zone",
} as const;

export interface Meta {
  readonly kind: string;
  /** A Mesh is in itself. */
  readonly mesh: string;
  /** `<name>.<namespace>` for a namespaced Kubernetes resource. */
  readonly name: string;
  readonly labels: Labels;
}

/** A validated resource, the same whichever form it was written in. */
export interface Resource<Spec = unknown> extends Meta {
  readonly annotations: Labels;
  readonly spec: Spec;
  readonly uses: readonly Use[];
  /** Its kind comes from `defineKind`. */
  readonly isCustom?: boolean;
  /** If plugins define any. Tags, labels and annotations name protocols in plain text, and these say what that means. */
  readonly protocols?: PluginProtocols;
}

/** Stands in for an invalid resource that has no last good version, where leaving it out would open something. */
export const BROKEN = "Broken";

export interface BrokenSpec {
  readonly kind: string;
  /** As written, and perhaps unreadable. */
  readonly targetRef: unknown;
}

/** One kind of resource that we read. */
export interface Kind<Spec = unknown> {
  readonly name: string;
  readonly schema: z.ZodType<Spec>;
  /** In Universal form its fields are at the top level, not under `spec`. */
  readonly flat?: boolean;
  readonly guardsTraffic?: boolean;
  /** It comes from `defineKind`. */
  readonly isCustom?: boolean;
  /** The plugins' protocols that its schema takes. */
  readonly protocols?: PluginProtocols;
  /** Runs the schema, for a kind whose schema needs something to be in place meanwhile. */
  validating?<T>(validate: () => T): T;
  /** Has the last word on what the schema found, for rules that span its parts. */
  reviewed?(written: unknown, findings: Finding[], uses: readonly Use[]): Finding[];
  /** Labels that Kuma would compute for it in Kubernetes form, or why it would refuse it. */
  kubernetesLabels?(spec: Spec, meta: Meta): { labels: Labels } | { finding: Finding };
}

/** One step from a snapshot to the next. */
export interface ResourceChange {
  readonly before: Resource | undefined;
  readonly after: Resource | undefined;
}

export const resourceKey = ({ kind, mesh, name }: Omit<Meta, "labels">): string => `${kind}/${mesh}/${name}`;

/** A kind's name in the paths of our API and of Kubernetes'. */
export function pluralOf(kind: string): string {
  const stem = kind
    .toLowerCase()
    .replace(/(s|x|z|ch|sh)$/, "$1e")
    .replace(/([^aeiou])y$/, "$1ie");
  return `${stem}s`;
}

export const displayName = ({ labels, name }: Pick<Meta, "labels" | "name">): string =>
  labels[LABELS.displayName] ?? name;

/** The labels that a selector sees. */
export const selectableLabels = (meta: Pick<Meta, "labels" | "name">): Labels => ({
  ...meta.labels,
  [LABELS.displayName]: displayName(meta),
});

export function hasLabels(labels: Labels, wanted: Labels | undefined): boolean {
  for (const key in wanted) if (labels[key] !== wanted[key]) return false;
  return true;
}

/** Kuma's resource identifier, by which Envoy resources are named. */
export function kri(shortName: string, meta: Omit<Meta, "kind">, section = ""): string {
  const { [LABELS.kumaZone]: zone = "", [LABELS.namespace]: namespace = "" } = meta.labels;
  return ["kri", shortName, meta.mesh, zone, namespace, displayName(meta), section].join("_");
}
