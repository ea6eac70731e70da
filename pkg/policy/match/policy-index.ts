// Policies are filed by the proxies that they select and the services that they aim at. Whoever needs the policies for
// one proxy or one destination reads just those terms, and so is not disturbed by a change to any other policy.
import { legacyName } from "../../context/destinations.ts";
import { indexed, rarest, selectorTerms, term, terms, type Filing } from "../../context/indexes.ts";
import type { Reader } from "../../context/state.ts";
import { DATAPLANE_LABELS, dataplaneTerms, NAMES, TAGS } from "../../context/tables/selection.ts";
import type { Service } from "../../context/types.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import type { TargetRef } from "../../model/references.ts";
import {
  BROKEN,
  displayName,
  LABELS,
  selectableLabels,
  type BrokenSpec,
  type Meta,
  type Resource,
} from "../../model/resource.ts";
import { validated } from "../../model/validate.ts";
import { topTargetRef, type Policy } from "../kind.ts";
import type { Registry } from "../registry.ts";
import { oncePer } from "./label-index.ts";
import { isShadow, reach, selectsEveryProxy, wantedTags, type Selector } from "./select.ts";

/** `<kind>/<name>`, which is also its key among the mesh's resources. */
export const policyId = ({ kind, name }: Pick<Meta, "kind" | "name">): string => `${kind}/${name}`;

const [SERVICE, ROUTE] = ["service", "route"];

/** A term that whatever the reference picks has. */
function aimTerms(family: string, { kind, name, labels }: TargetRef): string[] {
  if (name !== undefined && kind !== "Mesh")
    return [name, legacyName(name)?.name ?? name].map((each) => `${family} named ${each}`);
  const byLabels = kind === "MeshService" || kind === "MeshExternalService" || kind === "MeshHTTPRoute";
  const pairs = Object.entries((byLabels && labels) || {});
  const pair = pairs.find(([key]) => key === LABELS.displayName) ?? pairs[0];
  return [pair ? term(family, ...pair) : family];
}

const termsOf = (family: string, target: Pick<Meta, "name" | "labels">) => [
  ...new Set([target.name, displayName(target)].map((name) => `${family} named ${name}`)),
  ...terms(family, selectableLabels(target)),
];

/** The terms of whatever a policy's `to` entries may be for. */
export const aimsOf = ({ spec: { to = [] } }: Policy): string[] => [
  ...new Set(to.flatMap(({ targetRef }) => aimTerms(targetRef.kind === "MeshHTTPRoute" ? ROUTE : SERVICE, targetRef))),
];

/** The terms that every service has. */
export const ANY_SERVICE: readonly string[] = [SERVICE];
export const serviceTerms = (service: Pick<Service, "name" | "labels">): string[] => termsOf(SERVICE, service);
export const routeTerms = (route: Policy): string[] => termsOf(ROUTE, route);
export const isRouteTerm = (key: string): boolean => key.startsWith(ROUTE);

/** Terms that every Dataplane which the policy selects has. */
function wantedTerms(policy: Selector): string[] {
  const { targetRef: ref = { kind: "Mesh" } } = policy.spec;
  const { namespace } = reach(policy);
  const own = selectorTerms(DATAPLANE_LABELS, namespace === undefined ? {} : { [LABELS.namespace]: namespace });
  if (ref.kind === "Mesh" || ref.kind === "MeshHTTPRoute") return own;
  if (ref.kind !== "Dataplane") return selectorTerms(TAGS, wantedTags(ref));
  return ref.name === undefined
    ? [...selectorTerms(DATAPLANE_LABELS, ref.labels ?? {}), ...own]
    : [`${NAMES} ${ref.name}`];
}

const selecting = (key: string) => `policy selects ${key}`;
const aimedAt = (key: string) => `policy aims at ${key}`;
const beyondOutbounds = (kind: string) => `policy for every inbound or proxy ${kind}`;

/** An invalid guard whose target cannot be read is taken to apply as far as it can reach. */
export const brokenSelector = oncePer((broken: Resource): Selector => {
  const { value: targetRef, findings } = validated(topTargetRef.optional(), (broken.spec as BrokenSpec).targetRef);
  return { ...broken, spec: findings.length > 0 ? {} : { targetRef } };
});

function bySelector(reader: Reader, item: string, selector: Selector): Filing {
  const wanted = wantedTerms(selector);
  return { item, terms: [selecting(rarest(reader, wanted))], possible: wanted.map(selecting) };
}

export function policyFiling({ plugins }: Registry): (reader: Reader, resource: Resource) => Filing | undefined {
  const kinds = new Set(plugins.map(({ kind }) => kind.name));
  return (reader, resource) => {
    if (resource.kind === BROKEN) return bySelector(reader, policyId(resource), brokenSelector(resource));
    if (!kinds.has(resource.kind)) return undefined;
    const [policy, item] = [resource as Policy, policyId(resource)];
    if (isShadow(policy)) return { item, terms: [] };
    if (!selectsEveryProxy(policy)) return bySelector(reader, item, policy);
    const { rules, from, default: own } = policy.spec;
    const rest = (rules ?? from ?? own) === undefined ? [] : [beyondOutbounds(policy.kind)];
    return { item, terms: [...aimsOf(policy).map(aimedAt), ...rest] };
  };
}

const idsUnder = (reader: Reader, keys: readonly string[]) =>
  [...new Set(keys.flatMap((key) => [...indexed(reader, key)]))].toSorted();

/**
 * The ids of a superset of the policies that select the Dataplane, leaving out those that select every proxy, and of
 * the invalid guards that do, leaving out none.
 */
export function policiesNear(reader: Reader, dataplane: Dataplane): string[] {
  const { inbounds, gatewayTags = dataplane.labels } = dataplane.spec;
  const own = [...dataplaneTerms(dataplane), ...(inbounds.length === 0 ? terms(TAGS, gatewayTags) : [])];
  return idsUnder(reader, own.map(selecting));
}

/** The resources of one kind among those ids. */
export const resourcesAmong = <Found>(reader: Reader, kind: string, ids: readonly string[]): Found[] =>
  ids.flatMap((id) => (id.startsWith(`${kind}/`) ? (reader.get("resources", id) as Found) : []));

/** Of the policies that select every proxy, the ids of those with a `to` entry under one of the terms. */
export const meshWideAimedAt = (reader: Reader, keys: readonly string[]): string[] =>
  idsUnder(reader, keys.map(aimedAt));

/** Of those, the ids of the kind's policies that have `rules`, `from` or a top-level `default`. */
export const meshWideBeyondOutbounds = (reader: Reader, kind: string): string[] =>
  idsUnder(reader, [beyondOutbounds(kind)]);
