// Which policies select a proxy, and in what order.
import { compareText } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import {
  inboundSection,
  inboundsOnSocket,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
} from "../../model/kinds/dataplane.ts";
import { refersTo, type TargetKind, type TargetRef } from "../../model/references.ts";
import { displayName, hasLabels, LABELS, type Meta } from "../../model/resource.ts";

/** The part of a policy that decides whom it selects. */
export interface Selector extends Pick<Meta, "name" | "labels"> {
  readonly spec: { readonly targetRef?: TargetRef | undefined };
}

const WHOLE_MESH: TargetRef = { kind: "Mesh" };
const ORIGINS = ["global", undefined, "zone"];
const ROLES = ["system", "producer", "consumer", "workload-owner"];

export const KIND_STRENGTH: Record<TargetKind, number> = {
  Mesh: 0,
  Dataplane: 1,
  MeshSubset: 2,
  MeshGateway: 3,
  MeshService: 4,
  MeshExternalService: 5,
  MeshMultiZoneService: 6,
  MeshServiceSubset: 7,
  MeshHTTPRoute: 8,
};

export const isShadow = ({ labels }: Selector): boolean => labels[LABELS.effect] === "shadow";

/** The namespace and Kuma zone that a policy is confined to, if any. */
export function reach({ labels }: Selector): { namespace: string | undefined; zone: string | undefined } {
  const role = labels[LABELS.role];
  return {
    namespace: role === "consumer" || role === "workload-owner" ? labels[LABELS.namespace] : undefined,
    zone: role !== "producer" && labels[LABELS.origin] === "zone" ? labels[LABELS.kumaZone] : undefined,
  };
}

/** The tags that a reference in the tag dialect asks for. */
export function wantedTags({ kind, name, tags, labels }: TargetRef): Labels {
  if (kind === "Mesh") return {};
  return { ...labels, ...tags, ...(name !== undefined && { [LABELS.service]: name }) };
}

/** Such a policy need not be matched against each proxy. */
export function selectsEveryProxy(policy: Selector): boolean {
  const { kind, proxyTypes } = policy.spec.targetRef ?? WHOLE_MESH;
  const { namespace, zone } = reach(policy);
  return kind === "Mesh" && !proxyTypes?.length && namespace === undefined && zone === undefined && !isShadow(policy);
}

/** Why the policy does not select the proxy, or that one of its inbounds. Nothing, if it does. */
export function selectionMiss(policy: Selector, dataplane: Dataplane, inbound?: DataplaneInbound): string | undefined {
  const ref = policy.spec.targetRef ?? WHOLE_MESH;
  const { inbounds, gatewayTags } = dataplane.spec;
  const { namespace, zone } = reach(policy);
  if (isShadow(policy)) return "it is labelled as a shadow policy";
  // As in Kuma, only a Dataplane that says it comes from a zone is in one.
  const ownZone = dataplane.labels[LABELS.origin] === "zone" ? dataplane.labels[LABELS.kumaZone] : undefined;
  if (zone !== undefined && zone !== (ownZone ?? zone)) return "it reaches only its own zone";
  if (namespace !== undefined && namespace !== dataplane.labels[LABELS.namespace])
    return "it reaches only its own namespace";
  if (ref.proxyTypes?.length && !ref.proxyTypes.includes("Sidecar")) return "its proxyTypes leave out sidecars";
  // One aimed at a route applies wherever that route does.
  if (ref.kind === "Mesh" || ref.kind === "MeshHTTPRoute") return undefined;
  if (ref.kind === "MeshGateway") return "it is for a built-in gateway";

  // An ignored inbound still says what the workload is, so its outbound policies stay while it is out of service.
  const candidates = inbound ? inboundsOnSocket(dataplane, inbound) : inbounds;
  if (ref.kind === "Dataplane") {
    if (!refersTo(ref, policy, dataplane))
      return ref.name === undefined ? "the Dataplane lacks its labels" : "it names another Dataplane";
    const inSection =
      ref.sectionName === undefined || candidates.some((each) => inboundSection(each) === ref.sectionName);
    return inSection ? undefined : "no inbound has its sectionName";
  }
  const tagSets = candidates.map((each) => inboundTags(dataplane, each));
  if (!inbound && inbounds.length === 0) tagSets.push(gatewayTags ?? dataplane.labels);
  const wanted = wantedTags(ref);
  return tagSets.some((tags) => hasLabels(tags, wanted)) ? undefined : "no inbound has its tags";
}

/** Negative if `a` is the weaker. Policies that tie here are told apart by their entries' kinds, and then by name. */
export function compareRank(a: Selector, b: Selector): number {
  const [refA, refB] = [a.spec.targetRef ?? WHOLE_MESH, b.spec.targetRef ?? WHOLE_MESH];
  const precision = (ref: TargetRef) =>
    ref.kind === "Dataplane" ? 2 * Number(ref.name !== undefined) + Number(ref.sectionName !== undefined) : 0;
  const origin = ({ labels }: Selector) => ORIGINS.indexOf(labels[LABELS.origin]);
  const role = ({ labels }: Selector) => ROLES.indexOf(labels[LABELS.role] ?? "system");
  return (
    KIND_STRENGTH[refA.kind] - KIND_STRENGTH[refB.kind] ||
    precision(refA) - precision(refB) ||
    origin(a) - origin(b) ||
    role(a) - role(b)
  );
}

/** Weakest first. By name, `aaa` beats `bbb`. */
export function weakestFirst<Policy extends Selector>(policies: readonly Policy[]): Policy[] {
  return policies.toSorted(
    (a, b) => compareRank(a, b) || compareText(displayName(b), displayName(a)) || compareText(b.name, a.name),
  );
}
