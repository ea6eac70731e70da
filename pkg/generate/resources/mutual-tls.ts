// Mutual TLS between sidecars: the transport sockets at each end.
import { serverName } from "../../context/server-name.ts";
import { NOBODY } from "../../context/tables/identities.ts";
import type { ResolvedDestination, ServiceTls } from "../../context/types.ts";
import { typed } from "../../envoy/builders.ts";
import type { Listener, Message } from "../../envoy/types.ts";
import type { TlsVersions } from "../../model/kinds/tls.ts";
import { isHttp, type Protocol } from "../../model/protocol.ts";
import type { Scope } from "../scope.ts";
import { IDENTITY_SECRET, sdsSource, tlsSettings, TRUST_SECRET } from "./secrets.ts";

export type TransportSocket = Message<"envoy.config.core.v3.TransportSocket">;
type Parameters = Message<"envoy.extensions.transport_sockets.tls.v3.TlsParameters">;

/** Tells the mesh's TLS from a workload's own, which a permissive inbound passes through. */
const ALPN = "kuma";
export const TLS_SOCKET = "envoy.transport_sockets.tls";

const ENVOY_VERSIONS = {
  TLSAuto: undefined,
  TLS10: "TLSv1_0",
  TLS11: "TLSv1_1",
  TLS12: "TLSv1_2",
  TLS13: "TLSv1_3",
} as const;

/** Left to itself, Envoy as a client stops at TLS 1.2. */
export function tlsParameters({ min, max }: TlsVersions = { min: "TLSAuto", max: "TLSAuto" }): Parameters {
  const ceiling = ENVOY_VERSIONS[max] ?? "TLSv1_3";
  return {
    tlsMinimumProtocolVersion: ENVOY_VERSIONS[min] ?? (ceiling < "TLSv1_2" ? ceiling : "TLSv1_2"),
    tlsMaximumProtocolVersion: ceiling,
  };
}

function commonContext(scope: Scope) {
  const { tlsVersion, tlsCiphers = [] } = tlsSettings(scope);
  return {
    tlsParams: { ...tlsParameters(tlsVersion), cipherSuites: [...tlsCiphers] },
    tlsCertificateSdsSecretConfigs: [sdsSource(IDENTITY_SECRET)],
  };
}

/**
 * Both modes have the same listener filter and the same chain for the mesh's callers, and differ only in
 * the default chain. So going from permissive to strict drains nothing but the plaintext connections.
 */
export function secureListener(
  scope: Scope,
  listener: Listener,
  mode: "strict" | "permissive",
  protocol: Protocol,
): void {
  const transportSocket = (): TransportSocket => ({
    name: TLS_SOCKET,
    typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext", {
      requireClientCertificate: true,
      // A resumed session would outlast its certificate.
      disableStatelessSessionResumption: true,
      disableStatefulSessionResumption: true,
      commonTlsContext: {
        ...commonContext(scope),
        combinedValidationContext: {
          defaultValidationContext: {},
          validationContextSdsSecretConfig: sdsSource(TRUST_SECRET),
        },
      },
    }),
  });
  const secured = () => ({ transportSocket: transportSocket(), transportSocketConnectTimeout: "10s" as const });
  const [plain = {}] = listener.filterChains ?? [];
  listener.filterChains = [
    {
      ...structuredClone(plain),
      filterChainMatch: { transportProtocol: "tls", applicationProtocols: [ALPN] },
      ...secured(),
    },
  ];
  listener.defaultFilterChain = mode === "strict" ? { ...plain, ...secured() } : plain;
  listener.listenerFilters = [
    {
      name: "envoy.filters.listener.tls_inspector",
      typedConfig: typed("envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector", {}),
    },
  ];
  // A plaintext client of a server that speaks first sends nothing to inspect, and waits this long.
  listener.listenerFiltersTimeout = isHttp(protocol) ? "15s" : "1s";
  listener.continueOnListenerFiltersTimeout = true;
}

export function clientSocket(
  scope: Scope,
  destination: ResolvedDestination,
  tls: ServiceTls | undefined,
): TransportSocket {
  // An empty list would accept anyone.
  const names = tls?.identities.length ? tls.identities : [NOBODY];
  const defaultValidationContext = {
    matchTypedSubjectAltNames: names.map((exact) => ({ sanType: "URI" as const, matcher: { exact } })),
  };
  return {
    name: TLS_SOCKET,
    typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", {
      sni: serverName(scope, destination),
      commonTlsContext: {
        ...commonContext(scope),
        alpnProtocols: [ALPN],
        combinedValidationContext: {
          defaultValidationContext,
          validationContextSdsSecretConfig: sdsSource(TRUST_SECRET),
        },
      },
    }),
  };
}
