// A route's rules as a MeshHTTPRoute's, with what could not be carried over.
import { resourceOf, type Reader } from "../../context/state.ts";
import { portId, serviceId } from "../../context/types.ts";
import { quoted, type Path } from "../../model/diagnostic.ts";
import { SERVICE } from "../../model/kinds/kubernetes.ts";
import type { Protocol } from "../../model/protocol.ts";
import { LABELS } from "../../model/resource.ts";
import type { Filter, GatewayRule } from "../../plugins/mesh-http-route/conf.ts";
import type { Route } from "./route.ts";
import type { ParentRef, RouteFilter, RouteRule } from "./schema.ts";

/** What is wrong with a part of a valid route. */
export interface Fault {
  /** Gateway API's name for it. */
  readonly reason: string;
  readonly path: Path;
  readonly message: string;
}

/** No service has this name, so its share of the requests fails. */
const NO_BACKEND = { kind: "MeshService", name: "", namespace: "", weight: 1 } as const;

export const namespaceOf = (route: Route): string => route.labels[LABELS.namespace]!;

export const serviceName = (route: Route, { name, namespace = namespaceOf(route) }: ParentRef): string =>
  `${name}.${namespace}`;

export const missingService = ({ mesh }: Reader, name: string): string =>
  `there is no Service ${quoted(name)} in the mesh ${quoted(mesh)}; add it, or correct the reference`;

/** Nothing, if the Service has no such TCP port. */
export const protocolAt = (reader: Reader, service: string, port: number): Protocol | undefined =>
  reader.get("protocols", portId(serviceId("MeshService", service), { port, transport: "TCP" }))?.protocol;

export const GRPC_PROTOCOLS: readonly Protocol[] = ["grpc", "http2"];

const changesHeaders = (filter: RouteFilter) => filter.requestHeaderModifier ?? filter.responseHeaderModifier;

function backendFault(reader: Reader, route: Route, ref: ParentRef): [reason: string, message: string] | undefined {
  const { group = "", kind = SERVICE.name, port } = ref;
  if (kind !== SERVICE.name || !["", "core"].includes(group))
    return ["InvalidKind", `${quoted(group ? `${kind}.${group}` : kind)} cannot be a backend; name a Service`];
  const name = serviceName(route, ref);
  const service = resourceOf(reader, SERVICE, name);
  if (!service) return ["BackendNotFound", missingService(reader, name)];
  // It could lead to the caller's own machine.
  if (service.spec.type === "ExternalName")
    return ["InvalidKind", "an ExternalName Service cannot be a backend; name one that has endpoints"];
  const protocol = port && protocolAt(reader, name, port);
  if (!protocol) return ["BackendNotFound", `names no TCP port of the Service ${quoted(name)}; set port to one`];
  if (route.kind === "GRPCRoute" && !GRPC_PROTOCOLS.includes(protocol))
    return ["UnsupportedProtocol", `port ${port} of ${quoted(name)} speaks ${protocol}; set its appProtocol to grpc`];
  return undefined;
}

export function translatedRules(reader: Reader, route: Route): { rules: GatewayRule[]; faults: Fault[] } {
  const faults: Fault[] = [];

  function backend(ref: ParentRef, path: Path) {
    const [reason, message] = backendFault(reader, route, ref) ?? [];
    if (reason && message) return void faults.push({ reason, path, message });
    return { ...NO_BACKEND, name: ref.name, namespace: ref.namespace ?? namespaceOf(route), port: ref.port };
  }

  /** A filter may be what keeps callers out, so requests fail rather than skip one. */
  function canRun(filters: readonly RouteFilter[], path: Path, isKnown: (filter: RouteFilter) => unknown): boolean {
    const index = filters.findIndex((each) => !isKnown(each));
    const type = filters[index]?.type;
    if (type === undefined) return true;
    faults.push({
      reason: type === "ExtensionRef" ? "InvalidKind" : "UnsupportedValue",
      path: [...path, "filters", index],
      message: `a filter of type ${type} is not supported here, so the requests that it is for fail; remove it`,
    });
    return false;
  }

  function translatedFilter({ requestMirror, ...rest }: RouteFilter, path: Path): Filter[] {
    if (!requestMirror) return [rest as Filter];
    const { percent, fraction } = requestMirror;
    const backendRef = backend(requestMirror.backendRef, [...path, "requestMirror", "backendRef"]);
    const percentage = fraction ? (100 * fraction.numerator) / fraction.denominator : percent;
    return backendRef ? [{ type: "RequestMirror", requestMirror: { backendRef, percentage } }] : [];
  }

  function translatedRule({ matches, filters, backendRefs, timeouts }: RouteRule, path: Path): GatewayRule {
    const backends = backendRefs.map(({ weight, filters: own, ...ref }, index) => {
      const at = [...path, "backendRefs", index];
      // Two references to one port become one cluster, which cannot have the filters of each.
      const twins = backendRefs.filter((each) => serviceName(route, each) === serviceName(route, ref));
      const isAlone = twins.filter(({ port }) => port === ref.port).length === 1;
      const [found, runs] = [backend(ref, at), canRun(own, at, (each) => isAlone && changesHeaders(each))];
      return found && runs ? { ...found, weight, filters: own as Filter[] } : { ...NO_BACKEND, weight };
    });
    if (!canRun(filters, path, (each) => (each.cors ?? each.extensionRef ?? each.externalAuth) === undefined))
      return { matches, default: { backendRefs: [NO_BACKEND] } };
    return {
      matches,
      default: {
        filters: filters.flatMap((each, index) => translatedFilter(each, [...path, "filters", index])),
        backendRefs: backends.length > 0 ? backends : [NO_BACKEND],
        timeouts: timeouts?.request && { request: timeouts.request },
      },
    };
  }

  return { rules: route.spec.rules.map((rule, index) => translatedRule(rule, ["rules", index])), faults };
}
