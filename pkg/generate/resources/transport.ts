// How a proxy's connections to a destination are protected. What cannot be protected as asked is not made at all.
import { issuers } from "../../context/tables/identities.ts";
import { isListedOnly } from "../../context/tables/kubernetes.ts";
import { expectsSidecars } from "../../context/tables/sidecars.ts";
import type { Endpoint, ResolvedDestination } from "../../context/types.ts";
import { typed } from "../../envoy/builders.ts";
import { contentHash } from "../../envoy/resource.ts";
import type { Cluster } from "../../envoy/types.ts";
import type { Finding } from "../../model/diagnostic.ts";
import type { ProxyClass } from "../plan/proxy-class.ts";
import type { Scope } from "../scope.ts";
import { externalSocket, externalTlsFinding, externalTlsOf } from "./external-tls.ts";
import { clientSocket, type TransportSocket } from "./mutual-tls.ts";

export interface Protection {
  /** The mesh's own endpoints are called with mutual TLS. */
  readonly mutual: boolean;
  /** Some external endpoint is called with TLS. */
  readonly external: boolean;
  /** No endpoint may be called. */
  readonly closed: boolean;
  readonly findings: readonly Finding[];
}

export const PLAIN: Protection = { mutual: false, external: false, closed: false, findings: [] };

export const protectionKey = ({ mutual, external, closed }: Protection): string =>
  `${Number(mutual)}${Number(external)}${Number(closed)}`;

const isExternal = ({ source }: Endpoint) => source.includes("ExternalService/");

const SOCKET_MATCH = "envoy.transport_socket_match";
const NO_SIDECAR = { sidecar: false };

/** Some of a Kubernetes Service's Pods may have sidecars and others not, as while a namespace joins the mesh. */
const mayMixSidecars = (scope: Scope, destination: ResolvedDestination) =>
  scope.get("services", destination.serviceId)?.clusterIps !== undefined;

/** Has those endpoints called in plaintext, even where the others are called with mutual TLS. */
export function markThoseWithoutSidecars(scope: Scope, endpoints: ReadonlyMap<object, Endpoint>): void {
  const hasIdentities = () => scope.cached("has identities", () => issuers(scope).length > 0);
  for (const [host, endpoint] of endpoints)
    if (isListedOnly(endpoint) && hasIdentities())
      Object.assign(host, { metadata: { filterMetadata: { [SOCKET_MATCH]: { ...NO_SIDECAR } } } });
}

function computed(scope: Scope, destination: ResolvedDestination, { client, secured }: ProxyClass): Protection {
  const { context } = scope;
  const service = context.service(destination);
  const sources = service?.external
    ? [...new Set(context.endpoints(destination).map(({ source }) => source))].filter((source) =>
        externalTlsOf(scope, source),
      )
    : [];
  const tls = context.tls(destination);
  const findings = sources.flatMap((source) => externalTlsFinding(scope, source) ?? []);
  const refuse = (problem: string) =>
    findings.push({
      severity: "warning",
      code: "no-certificate",
      resource: sources[0],
      message: `${JSON.stringify(destination.name)} ${problem}`,
    });
  if (client === "grpc" && (tls?.strict || sources.length > 0))
    refuse("needs TLS, which proxyless gRPC clients are not given, so their calls fail; give them an Envoy");
  else if (tls?.strict && !secured)
    refuse(
      "takes only mutual TLS, so callers with no certificate cannot reach it; give them an identity, or make it permissive",
    );
  const closed = findings.length > 0;
  if (closed) return { ...PLAIN, closed, findings };
  if (secured && service && !service.external && !tls && expectsSidecars(scope, destination.name)) {
    const message =
      "has no sidecars that we know of, so it is called in plaintext although its callers have mutual TLS; give its Pods sidecars, or describe it by Dataplanes and a MeshService";
    findings.push({
      severity: "warning",
      code: "plaintext",
      resource: `Service/${scope.mesh}/${destination.name}`,
      message,
    });
  }
  // While a service has no endpoints it is taken to need TLS, so that its first is never sent plaintext.
  const unpopulated = !tls && !service?.external && context.endpoints(destination).length === 0;
  return {
    mutual: secured === true && destination.transport === "TCP" && (tls?.ready ?? unpopulated),
    external: sources.length > 0,
    closed,
    findings,
  };
}

export function protectionOf(scope: Scope, destination: ResolvedDestination, proxyClass: ProxyClass): Protection {
  // The common case reads nothing that changes with the endpoints.
  if (!proxyClass.secured && !scope.context.service(destination)?.external && !scope.context.tls(destination))
    return PLAIN;
  const key = `protection ${proxyClass.client} ${proxyClass.secured} ${destination.key}`;
  return scope.cached(
    key,
    () => computed(scope, destination, proxyClass),
    (a, b) => JSON.stringify(a) === JSON.stringify(b),
  );
}

/** Gives the cluster its transport sockets. With external TLS, its endpoints are in it, and each may need its own. */
export function protect(
  scope: Scope,
  cluster: Cluster,
  destination: ResolvedDestination,
  { mutual, external }: Protection,
  endpointOf: (host: object) => Endpoint | undefined,
): void {
  const own = () => (mutual ? clientSocket(scope, destination, scope.context.tls(destination)) : undefined);
  const hosts = cluster.loadAssignment?.endpoints?.flatMap(({ lbEndpoints = [] }) => lbEndpoints) ?? [];
  const plaintext = {
    name: "envoy.transport_sockets.raw_buffer",
    typedConfig: typed("envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer", {}),
  };
  // It is there before any Pod needs it, since an endpoint may arrive ahead of a change to its cluster.
  if (mutual && mayMixSidecars(scope, destination))
    cluster.transportSocketMatches = [{ name: "plaintext", match: { ...NO_SIDECAR }, transportSocket: plaintext }];
  if (!external && !(mutual && hosts.length > 0)) return void (cluster.transportSocket = own());

  const sockets = new Map<string, TransportSocket>();
  const names = hosts.map((host) => {
    const endpoint = endpointOf(host);
    if (!endpoint) throw new Error("an endpoint that a plugin added has no TLS settings");
    const tls = externalTlsOf(scope, endpoint.source);
    const socket =
      (tls
        ? externalSocket(endpoint, tls, scope.context.protocol(destination))
        : isExternal(endpoint)
          ? undefined
          : own()) ?? plaintext;
    const name = contentHash(JSON.stringify(socket));
    sockets.set(name, socket);
    return name;
  });
  if (sockets.size <= 1) return void (cluster.transportSocket = [...sockets.values()][0]);
  cluster.transportSocketMatches = Array.from(sockets, ([name, transportSocket]) => ({
    name,
    match: { socket: name },
    transportSocket,
  }));
  for (const [index, host] of hosts.entries()) {
    host.metadata = {
      filterMetadata: {
        ...host.metadata?.filterMetadata,
        [SOCKET_MATCH]: { socket: names[index] ?? "" },
      },
    };
  }
}
