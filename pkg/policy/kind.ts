// The schema of a policy resource: the host's part, around the plugin's.
import { z } from "zod";
import type { Finding, Path } from "../model/diagnostic.ts";
import { nonEmptyText, unsupported } from "../model/fields.ts";
import { targetRef, type TargetKind, type TargetRef } from "../model/references.ts";
import { LABELS, resourceKey, SYSTEM_NAMESPACE, type Kind, type Meta, type Resource } from "../model/resource.ts";
import type { Use } from "../model/validate.ts";
import { isObject } from "../util/plain.ts";
import type { Definition } from "./define.ts";
import type { CallerMatch } from "./hooks.ts";

export interface PolicySpec {
  readonly targetRef?: TargetRef | undefined;
  readonly to?: readonly { targetRef: TargetRef; default?: unknown }[] | undefined;
  readonly from?: readonly { targetRef: TargetRef; default?: unknown }[] | undefined;
  readonly rules?: readonly { matches?: readonly CallerMatch[] | undefined; default?: unknown }[] | undefined;
  readonly default?: unknown;
}

export interface Policy extends Resource<PolicySpec> {
  /** The key of the Gateway API route that it stands for, and for each `to` entry its place in `parentRefs`. */
  readonly derivedFrom?: { readonly resource: string; readonly parents: readonly number[] };
}

/** The resource that a user wrote for the policy, and where a part of the policy's spec is in that one's. */
export function writtenAt(policy: Policy, path: Path = []): { resource: string; path: Path } {
  if (!policy.derivedFrom) return { resource: resourceKey(policy), path };
  const { resource, parents } = policy.derivedFrom;
  const [, entry = 0, ...rest] = path;
  const isRule = rest[0] === "rules";
  return {
    resource,
    path: isRule ? rest.filter((part) => part !== "default") : ["parentRefs", parents[Number(entry)]!],
  };
}

const CALLER_KINDS: TargetKind[] = ["Mesh", "MeshSubset", "MeshService", "MeshServiceSubset"];
const TOP_KINDS: TargetKind[] = [...CALLER_KINDS, "Dataplane", "MeshGateway"];
const TO_KINDS: TargetKind[] = [...CALLER_KINDS, "MeshExternalService", "MeshMultiZoneService"];

export const topTargetRef = targetRef([...TOP_KINDS, "MeshHTTPRoute"]);

/** An entry of a rule's `matches`: a caller's `spiffeID`, its `sni`, or both. */
export const callerMatch = z.object({
  spiffeID: z.object({ type: z.enum(["Exact", "Prefix"]), value: nonEmptyText }).optional(),
  sni: z.object({ type: z.enum(["Exact"]), value: nonEmptyText }).optional(),
});

function outboundFields({ conf, outbound }: Definition) {
  const schema = outbound?.conf ?? conf;
  if (!outbound || !schema) return {};
  const ref = targetRef(outbound.route ? [...TO_KINDS, "MeshHTTPRoute"] : TO_KINDS);
  const entry =
    outbound.inline && schema instanceof z.ZodObject
      ? schema
          .safeExtend({ targetRef: ref })
          .transform(({ targetRef: target, ...rest }) => ({ targetRef: target, default: rest }))
      : z.object({ targetRef: ref, default: schema });
  return { to: z.array(entry).optional() };
}

function inboundFields({ kind, conf, inbound, guardsTraffic }: Definition) {
  const schema = inbound?.conf ?? conf;
  if (!inbound || !schema || inbound.defaultsOnly) return {};
  const why = `${kind} cannot tell callers apart, so this entry applies to none`;
  const [caller, matches] = [targetRef(CALLER_KINDS), z.array(callerMatch)];
  return {
    from: z
      .array(
        z.object({
          targetRef: inbound.matchesCallers
            ? caller
            : unsupported(caller, why, { guardsTraffic, when: (ref) => ref.kind !== "Mesh" }),
          default: schema,
        }),
      )
      .optional(),
    rules: z
      .array(
        z.object({
          matches: (inbound.matchesCallers
            ? matches
            : unsupported(matches, why, { guardsTraffic, when: (list) => list.length > 0 })
          ).optional(),
          default: schema,
        }),
      )
      .optional(),
  };
}

/** Kuma's rule for what a policy outside the system namespace may reach. Its own role label has no say. */
function roleLabels({ to = [] }: PolicySpec, { labels }: Meta): ReturnType<NonNullable<Kind["kubernetesLabels"]>> {
  const namespace = labels[LABELS.namespace];
  if (namespace === undefined || namespace === SYSTEM_NAMESPACE) return { labels: {} };
  const own = to.filter(
    ({ targetRef: ref }) =>
      (ref.kind === "MeshService" || ref.kind === "MeshHTTPRoute") &&
      ref.name !== undefined &&
      (ref.namespace ?? namespace) === namespace,
  );
  if (own.length === 0 || own.length === to.length)
    return {
      labels: { [LABELS.role]: to.length === 0 ? "workload-owner" : own.length === 0 ? "consumer" : "producer" },
    };
  const message = "mixes targets in the policy's own namespace with others; split it into two policies";
  return { finding: { severity: "error", code: "invalid", path: ["to"], message } };
}

function checkLists(spec: PolicySpec, lists: readonly string[], context: z.RefinementCtx): void {
  const inbound = spec.from?.length || spec.rules?.length;
  if (spec.from?.length && spec.rules?.length)
    context.addIssue("has both from and rules; keep rules, and move the rest to another policy");
  if (!inbound && spec.targetRef?.kind === "Dataplane" && spec.targetRef.sectionName !== undefined) {
    const message = `picks an inbound, but the policy configures none; remove it${lists.includes("rules") ? ", or add rules" : ""}`;
    context.addIssue({ code: "custom", path: ["targetRef", "sectionName"], message });
  } else if (!inbound && !spec.to?.length && spec.default === undefined)
    context.addIssue(`configures nothing; add ${lists.join(" or ")}`);
}

/** What is inside a setting that may not be there at all is beside the point. */
function withMeshWideChecked(written: unknown, findings: Finding[], uses: readonly Use[]): Finding[] {
  const ref = isObject(written) ? written.targetRef : undefined;
  const misplaced = isObject(ref) && ref.kind !== "Mesh" ? uses.filter(({ type }) => type === "meshWide") : [];
  const message = "must be the same for every proxy; move it to a policy whose targetRef is the Mesh";
  return [
    ...findings.filter(
      (finding) => !misplaced.some(({ path }) => path.every((part, index) => finding.path?.[index] === part)),
    ),
    ...misplaced.map(({ path }): Finding => ({ severity: "error", code: "invalid", path, message })),
  ];
}

export const isPolicyKind = (kind: Kind | undefined): boolean => kind?.kubernetesLabels === roleLabels;

export function policyKind(definition: Definition): Kind<PolicySpec> {
  const proxyConf = definition.proxy && (definition.proxy.conf ?? definition.conf);
  const fields = {
    ...outboundFields(definition),
    ...inboundFields(definition),
    ...(proxyConf && { default: proxyConf.optional() }),
  };
  const object: z.ZodType<object> = z.object({
    targetRef: (definition.outbound?.route ? topTargetRef : targetRef(TOP_KINDS)).optional(),
    ...fields,
  });
  const schema = (object as z.ZodType<PolicySpec>).superRefine(
    (spec, context) => checkLists(spec, Object.keys(fields), context),
    // Also when an entry is invalid, so that one run reports both.
    { when: ({ value }) => isObject(value) },
  );
  return {
    name: definition.kind,
    schema,
    guardsTraffic: definition.guardsTraffic,
    kubernetesLabels: roleLabels,
    reviewed: withMeshWideChecked,
  };
}
