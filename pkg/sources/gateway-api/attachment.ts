// Attaches each route to its parents' ports, as MeshHTTPRoutes that exist only in the snapshot.
import { indexed, type Filing } from "../../context/indexes.ts";
import { resourceOf, type Reader } from "../../context/state.ts";
import type { BuiltInFact, Row } from "../../context/tables/fact.ts";
import { quoted, type Finding } from "../../model/diagnostic.ts";
import { SERVICE } from "../../model/kinds/kubernetes.ts";
import { isHttp } from "../../model/protocol.ts";
import { displayName, LABELS, resourceKey, type Resource } from "../../model/resource.ts";
import { conf } from "../../plugins/mesh-http-route/conf.ts";
import type { Policy } from "../../policy/kind.ts";
import { policyFiling, policyId } from "../../policy/match/policy-index.ts";
import type { Registry } from "../../policy/registry.ts";
import { isRoute, type Route } from "./route.ts";
import {
  GRPC_PROTOCOLS,
  missingService,
  namespaceOf,
  protocolAt,
  serviceName,
  translatedRules,
  type Fault,
} from "./rules.ts";
import { isServiceParent, type ParentRef } from "./schema.ts";

/** What came of one parent that is a Service. It has ports or a fault. */
interface Attachment {
  /** Its place in `parentRefs`. */
  readonly index: number;
  readonly ref: ParentRef;
  readonly ports: readonly number[];
  readonly fault?: Fault;
}

const grpcTerm = (route: Route, ref: ParentRef) => `GRPCRoute in ${namespaceOf(route)} for ${serviceName(route, ref)}`;

/** Gateway API has a GRPCRoute displace HTTPRoutes. Only those of its own namespace, or one tenant could undo another's. */
function grpcPorts(reader: Reader, route: Route, ref: ParentRef): number[] {
  return [...indexed(reader, grpcTerm(route, ref))].flatMap((id) =>
    attachments(reader, reader.get("resources", id) as Route).flatMap((each) =>
      serviceName(route, each.ref) === serviceName(route, ref) ? each.ports : [],
    ),
  );
}

function attachment(reader: Reader, route: Route, ref: ParentRef, index: number): Attachment {
  const refused = (reason: string, message: string) => ({
    index,
    ref,
    ports: [],
    fault: { reason, path: ["parentRefs", index], message },
  });
  const name = serviceName(route, ref);
  const service = resourceOf(reader, SERVICE, name)?.spec;
  if (!service) return refused("NoMatchingParent", missingService(reader, name));
  if (service.type === "ExternalName" || service.clusterIP === "None")
    return refused("UnsupportedValue", "a headless or ExternalName Service cannot be a parent; use a ClusterIP one");
  const named = service.ports
    .filter((each) => each.protocol === "TCP" && each.port === (ref.port ?? each.port))
    .filter((each) => each.name === (ref.sectionName ?? each.name))
    .map(({ port }) => port);
  if (named.length === 0)
    return refused("NoMatchingParent", `names no TCP port of ${quoted(name)}; correct its port or sectionName`);
  const isGrpc = route.kind === "GRPCRoute";
  const spoken = named.filter((port) => {
    const protocol = protocolAt(reader, name, port) ?? "unknown";
    return isGrpc ? GRPC_PROTOCOLS.includes(protocol) : isHttp(protocol);
  });
  const wanted = isGrpc ? "grpc" : "http";
  if (spoken.length === 0)
    return refused("UnsupportedValue", `picks no port of ${quoted(name)} that speaks ${wanted}; set its appProtocol`);
  const taken = isGrpc ? [] : grpcPorts(reader, route, ref);
  const ports = spoken.filter((port) => !taken.includes(port));
  if (ports.length > 0) return { index, ref, ports };
  return refused("Conflicted", `a GRPCRoute has the same port of ${quoted(name)}, and goes first; remove one of them`);
}

export const attachments = (reader: Reader, route: Route): Attachment[] =>
  route.spec.parentRefs.flatMap((ref, index) => (isServiceParent(ref) ? attachment(reader, route, ref, index) : []));

/** One for the parents in the route's own namespace, which is for every caller, and one for the others. */
function derivedPolicies(reader: Reader, route: Route): Policy[] {
  const { kind, mesh, createdAt } = route;
  const [own, attached] = [namespaceOf(route), attachments(reader, route)];
  const { rules } = translatedRules(reader, route);
  return ["producer", "consumer"].flatMap((role): Policy[] => {
    const entries = attached
      .filter(({ ref: { namespace = own } }) => (namespace === own) === (role === "producer"))
      .flatMap(({ ports, ...parent }) => ports.map((port) => ({ port, ...parent })));
    const gateway = { kind, createdAt, isConsumer: role === "consumer" };
    const to = entries.map(({ ref: { name, namespace = own }, port }) => ({
      targetRef: { kind: "MeshService" as const, name, namespace, sectionName: String(port) },
      default: { rules, gateway },
    }));
    // No name that a user can write has a colon. The route's own labels are left out, since they could widen its reach.
    const labels = { [LABELS.displayName]: `${kind}:${displayName(route)}`, [LABELS.namespace]: own };
    const policy = {
      kind: "MeshHTTPRoute",
      mesh,
      name: `${kind}:${route.name}:${role}`,
      labels: { ...labels, [LABELS.role]: role },
      annotations: {},
      uses: [],
      spec: { to },
      derivedFrom: { resource: resourceKey(route), parents: entries.map(({ index }) => index) },
    };
    return to.length > 0 ? [policy] : [];
  });
}

/** Routes need our own MeshHTTPRoute, which `builtIns` may leave out. */
const canRoute = ({ plugins }: Registry): boolean => plugins.some(({ definition }) => definition.conf === conf);

export function routesFact(registry: Registry): BuiltInFact {
  const filingOf = policyFiling(registry);
  return {
    name: "routes",
    keysOf: (resource) => (isRoute(resource) && canRoute(registry) ? [policyId(resource)] : []),
    derive({ reader }, id) {
      const route = reader.get("resources", id);
      if (!isRoute(route)) return undefined;
      const policies = derivedPolicies(reader, route);
      const filings = policies.flatMap((policy) => filingOf(reader, policy) ?? []);
      return {
        rows: policies.map((policy): Row => ["derivedPolicies", policyId(policy), policy]),
        entries: filings.flatMap(({ item, terms }) => terms.map((term) => [term, item] as const)),
      };
    },
  };
}

export function routeFiling(route: Resource): Filing | undefined {
  if (!isRoute(route) || route.kind !== "GRPCRoute") return undefined;
  return { item: policyId(route), terms: route.spec.parentRefs.map((ref) => grpcTerm(route, ref)) };
}

const UNROUTED = "has no effect, since builtIns leaves out MeshHTTPRoute; keep that policy, or delete this";

export function routeFindings(reader: Reader, registry: Registry, route: Route): Finding[] {
  const warning = { severity: "warning", code: "unsupported", resource: resourceKey(route) } as const;
  if (!canRoute(registry)) return [{ ...warning, message: UNROUTED }];
  const { hostnames, parentRefs } = route.spec;
  const faults = attachments(reader, route).flatMap(({ fault }) => fault ?? []);
  const findings = [...faults, ...translatedRules(reader, route).faults].map(({ reason, ...fault }): Finding => {
    const code = /NotFound|NoMatching/.test(reason)
      ? "not-found"
      : reason === "Conflicted"
        ? "no-effect"
        : warning.code;
    return { ...warning, code, ...fault };
  });
  if (hostnames.length === 0 || !parentRefs.every(isServiceParent)) return findings;
  const message = "is for Gateways, so it is ignored; to narrow a rule, match on the header host";
  return [...findings, { ...warning, path: ["hostnames"], message }];
}
