// Which Dataplanes a proxy's credential lets it be, or register.
import { resourcesOf, type Reader } from "../../context/state.ts";
import { WORKLOAD_ANNOTATION, workloadName } from "../../context/tables/identities.ts";
import { selectingServices } from "../../context/tables/selection.ts";
import { ANY_VALUE } from "../../identity/token-holder.ts";
import { fieldName, quoted, type Path } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { inboundTags, type Dataplane } from "../../model/kinds/dataplane.ts";
import { MESH_IDENTITY } from "../../model/kinds/identity.ts";
import { LABELS } from "../../model/resource.ts";
import { isSecretRef } from "../../model/secret-ref.ts";
import type { Policy } from "../../policy/kind.ts";
import { policiesNear } from "../../policy/match/policy-index.ts";
import { selectionMiss } from "../../policy/match/select.ts";
import type { Grant, WorkloadGrant } from "../../xds/access/gate.ts";

/** What Pods' tokens give: the Dataplane that is derived from that Pod, and no other. */
export type PodGrant = Grant & { readonly isPod: true };

const entriesOf = (values: WorkloadGrant["labels"] = {}) =>
  Object.entries(values).map(([key, value]) => [key, [value].flat()] as const);

const fits = (allowed: readonly string[], value: string | undefined) =>
  allowed.includes(ANY_VALUE) || (value !== undefined && allowed.includes(value));

/** Each set of tags that the Dataplane is known by, with its place. */
function tagSets(dataplane: Dataplane): [Path, Labels][] {
  const { inbounds, gatewayTags } = dataplane.spec;
  const sets = inbounds.map((each, at): [Path, Labels] => [
    ["networking", "inbound", at, "tags"],
    inboundTags(dataplane, each),
  ]);
  if (gatewayTags) sets.push([["networking", "gateway", "tags"], gatewayTags]);
  return sets.length > 0 ? sets : [[["labels"], dataplane.labels]];
}

/** Why the Dataplane is not an instance of the credential's workload, if it is not. */
export function workloadFault(grant: Grant, dataplane: Dataplane): string | undefined {
  const { workload = {} } = grant;
  // The same labels may be on Pods of any namespace.
  if (grant.workload && dataplane.spec.pod) return "name: is a Pod's; use that Pod's own token";
  const wanted = [
    { path: ["labels"] as Path, has: dataplane.labels, entries: entriesOf(workload.labels) },
    ...tagSets(dataplane).map(([path, has]) => ({ path, has, entries: entriesOf(workload.tags) })),
  ];
  for (const { path, has, entries } of wanted) {
    for (const [key, allowed] of entries) {
      const value = Object.hasOwn(has, key) ? has[key] : undefined;
      if (fits(allowed, value)) continue;
      const problem = `is ${value === undefined ? "missing" : quoted(value)}, but the token is for ${allowed.map(quoted).join(" or ")}`;
      return `${fieldName([...path, key])}: ${problem}; write that, or use this workload's token`;
    }
  }
  return undefined;
}

/** Any label or tag can be what a service or a permission selects, so only those that the credential gives are allowed. */
function strayFault(grant: Grant, dataplane: Dataplane): string | undefined {
  const given = [...entriesOf(grant.workload?.labels), ...entriesOf(grant.workload?.tags)];
  const valuesOf = (...keys: string[]) => given.flatMap(([key, values]) => (keys.includes(key) ? values : []));
  // A service's tag and a workload's label give the same identity, and so does a name where there is neither.
  const names = valuesOf(LABELS.service, LABELS.workload).filter((name) => name !== ANY_VALUE);
  if (typeof grant.proxy === "string" && !grant.workload) names.push(dataplane.name);
  const free: Record<string, string[]> = {
    [LABELS.protocol]: [ANY_VALUE],
    [LABELS.mesh]: [dataplane.mesh],
    [LABELS.service]: names,
    [LABELS.workload]: names,
  };
  for (const [path, labels] of [[["labels"], dataplane.labels] as const, ...tagSets(dataplane)]) {
    for (const [key, value] of Object.entries(labels)) {
      if (fits(valuesOf(key), value) || (Object.hasOwn(free, key) && fits(free[key]!, value))) continue;
      const flag = `${path.length === 1 ? "--label" : "--tag"} ${quoted(`${key}=${value}`)}`;
      return `${fieldName([...path, key])}: the token does not allow ${quoted(value)}; remove it, or get a token with ${flag}`;
    }
  }
  return undefined;
}

/**
 * What a certificate calls the workload if it has no `kuma.io/workload`. That is otherwise the Dataplane's name,
 * which must not count where the proxy chooses it.
 */
export function fallbackWorkload(grant: Grant, dataplane: Dataplane): string | undefined {
  if (typeof grant.proxy === "string" || dataplane.labels[LABELS.workload] !== undefined) return undefined;
  const service = tagSets(dataplane).find(([, tags]) => tags[LABELS.service])?.[1][LABELS.service];
  const fixed = [...entriesOf(grant.workload?.labels), ...entriesOf(grant.workload?.tags)].filter(
    ([, values]) => !values.includes(ANY_VALUE),
  );
  return (
    service ??
    (fixed
      .flat(2)
      .join(".")
      .replaceAll(/[^\w.-]/g, "-") ||
      undefined)
  );
}

/** Why the credential could not have registered the Dataplane, if it could not. */
export function registrationFault(grant: Grant, dataplane: Dataplane): string | undefined {
  const fault = workloadFault(grant, dataplane) ?? strayFault(grant, dataplane);
  const fallback = fallbackWorkload(grant, dataplane);
  const annotations: Labels = fallback === undefined ? {} : { [WORKLOAD_ANNOTATION]: fallback };
  const own = { ...dataplane, annotations };
  return (
    fault ?? (workloadName(own) === workloadName(dataplane) ? undefined : "name: has another identity; choose another")
  );
}

const namesSecret = (value: unknown): boolean =>
  isSecretRef(value) || (typeof value === "object" && value !== null && Object.values(value).some(namesSecret));

/** A policy that would send the Dataplane a Secret on account of its name. */
function secretPolicyByName(reader: Reader, dataplane: Dataplane): Policy | undefined {
  return policiesNear(reader, dataplane)
    .map((id) => reader.get("resources", id) as Policy)
    .find(
      (policy) =>
        namesSecret(policy.spec) &&
        selectionMiss(policy, dataplane) === undefined &&
        selectionMiss(policy, { ...dataplane, name: "" }) !== undefined,
    );
}

/** A name that the proxy chose must bring it no service's traffic, no identity and no Secret. */
export function nameFault(grant: Grant, reader: Reader, dataplane: Dataplane): string | undefined {
  if (typeof grant.proxy === "string") return undefined;
  const byLabels = selectingServices(reader, { ...dataplane, name: "" }).map(({ name }) => name);
  const selector =
    selectingServices(reader, dataplane).find(({ name }) => !byLabels.includes(name)) ??
    resourcesOf(reader, MESH_IDENTITY).find(
      ({ spec }) => spec.selector?.dataplane?.matchLabels?.[LABELS.displayName] === dataplane.name,
    ) ??
    secretPolicyByName(reader, dataplane);
  const fix = `choose another, or get a token with --proxy ${dataplane.mesh}.${dataplane.name}`;
  return selector && `name: ${quoted(dataplane.name)} is selected by a ${selector.kind}; ${fix}`;
}
