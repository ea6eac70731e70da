// Reads an HTTPRoute or a GRPCRoute that has a Service for a parent.
import type { Finding } from "../../model/diagnostic.ts";
import { parsedForeign, type Parsed } from "../../model/documents.ts";
import type { Kind, Resource } from "../../model/resource.ts";
import { isObject } from "../../util/plain.ts";
import { GATEWAY_GROUP, isServiceParent, ROUTE_SCHEMAS, type RouteSpec } from "./schema.ts";

export interface Route extends Resource<RouteSpec> {
  /** In milliseconds. Of two routes that match alike the older wins, and one that does not say is the newest. */
  readonly createdAt: number;
}

export const ROUTE_KINDS = new Map<string, Kind>(
  Object.entries(ROUTE_SCHEMAS).map(([name, schema]) => [name, { name, schema }]),
);

/** The name of its kind does not tell, since a plugin may have that too. */
export const isRoute = (resource: Resource | undefined): resource is Route => !!resource && "createdAt" in resource;

/** As written, so that they can be told of a fault elsewhere in the route. */
export const writtenParents = ({ spec }: Record<string, unknown>): Record<string, unknown>[] =>
  (isObject(spec) ? [spec.parentRefs].flat() : []).map((each) => (isObject(each) ? each : {}));

/** A parent that is neither a Service nor likely to be another controller's, such as a misspelt one. */
function strayParents(document: Record<string, unknown>): Finding[] {
  return writtenParents(document).flatMap((parent, index): Finding[] => {
    const isForMesh = /^(|core|kuma\.io)$/.test(String(parent.group)) || /^service$/i.test(String(parent.kind));
    if (!isForMesh || isServiceParent(parent)) return [];
    const message = 'is ignored, since only a Service can be a parent in the mesh; write kind: Service and group: ""';
    return [
      { severity: "warning", code: "unsupported", path: ["spec", "parentRefs", index], inDocument: true, message },
    ];
  });
}

/** Nothing, for a document of another kind. */
export function parsedRoute(document: unknown, kinds: ReadonlyMap<string, Kind>): Parsed | undefined {
  if (!isObject(document) || !String(document.apiVersion).startsWith(`${GATEWAY_GROUP}/`)) return undefined;
  if (!ROUTE_KINDS.has(String(document.kind)) || kinds.has(String(document.kind))) return undefined;
  if (!writtenParents(document).some(isServiceParent))
    return { specPath: [], findings: strayParents(document), skipped: true };
  const parsed = parsedForeign(document, ROUTE_KINDS);
  const written = isObject(document.metadata) ? document.metadata.creationTimestamp : undefined;
  const createdAt = Date.parse(String(written)) || Number.MAX_SAFE_INTEGER;
  return {
    ...parsed,
    findings: [...parsed.findings, ...strayParents(document)],
    resource: parsed.resource && Object.freeze({ createdAt, ...parsed.resource }),
  };
}
