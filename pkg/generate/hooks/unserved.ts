// The names that plugins put into a resource without supplying what they stand for.
import { ADS_CLUSTER } from "../../envoy/bootstrap.ts";
import type { Codec } from "../../envoy/codec.ts";
import { decodedResource, type EncodedResource } from "../../envoy/resource.ts";
import { isObject } from "../../util/plain.ts";
import { nameOf, type ResourceBuilder } from "../resources/builder.ts";
import { IDENTITY_SECRET, TRUST_SECRET } from "../resources/secrets.ts";

export interface Reference {
  readonly type: "clusters" | "routes" | "secrets" | "endpoints";
  readonly name: string;
}

/** Another of the proxy's resources may yet serve it. */
export interface Unserved extends Reference {
  /** The plugin that put the name there. */
  readonly kind: string;
}

export const refersTo = (resource: EncodedResource, { type, name }: Reference): boolean =>
  type === "endpoints" ? resource.assignment === name : resource[type].includes(name);

/** For each type that may come from a file, the bootstrap or another server: the field that says from where. */
const SOURCE_FIELDS = { secrets: "sdsConfig", routes: "configSource", endpoints: "edsConfig" };

function isAskedOfUs(json: unknown, field: string, name: string): boolean {
  if (typeof json !== "object" || json === null) return false;
  if (isObject(json) && isObject(json[field]) && (json.name ?? json.routeConfigName ?? name) === name)
    return "ads" in json[field] || "self" in json[field];
  return Object.values(json).some((inner) => isAskedOfUs(inner, field, name));
}

/** An inbound's cluster and the proxy's certificates are served without being among the needs of what names them. */
function isHostsOwn(builder: ResourceBuilder, { type, name }: Reference): boolean {
  if (type === "clusters") return name === ADS_CLUSTER || (builder.direction === "inbound" && name === builder.name);
  return type === "secrets" && builder.usesIdentity === true && (name === IDENTITY_SECRET || name === TRUST_SECRET);
}

/** What Envoy will ask us for on account of the resource, and its needs do not cover. */
export function uncoveredReferences(
  codec: Codec,
  builder: ResourceBuilder,
  resource: EncodedResource,
  needs: readonly ResourceBuilder[],
): Reference[] {
  const { clusters, routes, secrets, assignment } = resource;
  const named = { clusters, routes, secrets, endpoints: assignment === undefined ? [] : [assignment] };
  const covered = new Set(needs.map((need) => `${need.type} ${nameOf(need)}`));
  return (["clusters", "routes", "secrets", "endpoints"] as const).flatMap((type) =>
    named[type]
      .filter((name) => !covered.has(`${type} ${name}`) && !isHostsOwn(builder, { type, name }))
      .filter(
        (name) =>
          type === "clusters" ||
          isAskedOfUs(decodedResource(codec, resource.type, resource), SOURCE_FIELDS[type], name),
      )
      .map((name) => ({ type, name })),
  );
}

const ADVICE = {
  clusters: ["the cluster", "get it from useCluster or addCluster, or in a MeshProxyPatch add it"],
  routes: ["the route configuration", "write the routes in routeConfig instead"],
  secrets: ["the secret", "get it from useSecret, or give it inline or as a file"],
  endpoints: ["the endpoints", "list them in loadAssignment, or get the cluster from useCluster"],
};

/** For a name that nothing else serves to the proxy either. */
export const unservedMessage = ({ kind, type, name }: Unserved): string =>
  `${kind} names ${ADVICE[type][0]} ${JSON.stringify(name)}, which the proxy is never sent; ${ADVICE[type][1]}`;
