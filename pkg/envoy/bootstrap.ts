import { isIP, SocketAddress } from "node:net";
import { adsSource, HTTP_OPTIONS, socketAddress, typed } from "./builders.ts";
import type { Bootstrap, Cluster, JsonValue, Node } from "./types.ts";

/** Envoy keeps a bootstrap's cluster in place of any that it is sent under the same name. */
export const ADS_CLUSTER = "ads_cluster";

/** The runtime layer that the bootstrap asks for over RTDS. */
export const RUNTIME_LAYER = "meshloom";

const STATIC_RUNTIME = {
  // Envoy's default of 100 rejects ordinary route patterns, and cannot be checked ahead of time.
  "re2.max_program_size.error_level": 1_000_000,
  // Envoy otherwise loses every UDP answer that is larger than the network's MTU. A socket option would do too, but
  // giving one to a listener that is running makes Envoy 1.40 drop datagrams while the old listener drains.
  "envoy.reloadable_features.udp_set_do_not_fragment": false,
};

/** In a node's `features`: it reports health over HDS, and tries to reconnect at least every two seconds. */
export const HEALTH_FEATURE = "feature-meshloom-health";

/** Keys of a node's metadata, as kuma-dp writes them. */
export const NODE_KEYS = {
  dataplane: "dataplane.resource",
  adminAddress: "dataplane.admin.address",
  adminPort: "dataplane.admin.port",
  adminSocket: "dataplane.admin.socketPath",
} as const;

export const hasFeature = ({ metadata }: Node, feature: string): boolean =>
  Array.isArray(metadata?.features) && metadata.features.includes(feature);

export interface BootstrapOptions {
  /** The xDS node id. */
  id: string;
  /** The xDS server, as `host:port`. */
  xds: string;
  /** Where Envoy's admin interface listens, as `host:port`. Without it there is none. */
  admin?: string | undefined;
  zone?: string | undefined;
  /** Delta unless given. */
  mode?: "delta" | "sotw" | undefined;
  /** Connects over TLS. The server's certificate must come from the CA, given as PEM, and be for `serverName`, by default the host in `xds`. */
  tls?: { caCert: string; serverName?: string | undefined } | undefined;
  /** Sent as a bearer token. It is written into the bootstrap, which is then a secret. */
  token?: string | undefined;
  /** A Dataplane in Universal form, which the proxy registers for as long as it is connected. */
  dataplane?: object | undefined;
  /** Reports the health of the proxy and its app over HDS, which a control plane serves and a bare xDS server does not. */
  health?: boolean | undefined;
  /** Added to the node's metadata. */
  metadata?: Readonly<Record<string, unknown>> | undefined;
}

/** Splits `host:port` or `[ipv6]:port`. */
export function hostAndPort(text: string): { host: string; port: number } | undefined {
  const [, bracketed, plain, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text) ?? [];
  const host = bracketed ?? plain;
  return host === undefined || Number(port) > 65535 ? undefined : { host, port: Number(port) };
}

export function requiredHostAndPort(text: string): { host: string; port: number } {
  const address = hostAndPort(text);
  if (!address)
    throw new TypeError(
      `${JSON.stringify(text)} is not an address; write HOST:PORT, such as 127.0.0.1:5678 or [::1]:5678`,
    );
  return address;
}

export const joinedAddress = (host: string, port: number): string =>
  host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;

function tlsSocket(caCert: string, name: string): Cluster["transportSocket"] {
  // Envoy takes an empty CA to mean that nothing need be verified.
  if (!caCert.includes("-----BEGIN CERTIFICATE-----"))
    throw new TypeError("the CA certificate is not PEM; give the text that starts with BEGIN CERTIFICATE");
  const family = isIP(name);
  if (!family && !/^[\w.-]+$/.test(name))
    throw new TypeError(
      `${JSON.stringify(name)} is not a server name; write a host name or an IP address, with no port`,
    );
  // Envoy compares addresses as text.
  const exact = family === 6 ? new SocketAddress({ address: name, family: "ipv6" }).address : name;
  return {
    name: "envoy.transport_sockets.tls",
    typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", {
      ...(!family && { sni: name }),
      commonTlsContext: {
        alpnProtocols: ["h2"],
        tlsParams: { tlsMaximumProtocolVersion: "TLSv1_3" },
        validationContext: {
          trustedCa: { inlineString: caCert },
          matchTypedSubjectAltNames: [{ sanType: family ? "IP_ADDRESS" : "DNS", matcher: { exact } }],
        },
      },
    }),
  };
}

/** The token, if it can be sent as one. The error does not quote it. */
export function checkedToken(token: string): string {
  if (/^[\w.~+/-]+=*$/.test(token)) return token;
  throw new TypeError("the token is empty, or has characters that a bearer token cannot; give the token alone");
}

function nodeMetadata({ admin, dataplane, health, metadata: given }: BootstrapOptions): Pick<Node, "metadata"> {
  const checked = health && admin !== undefined && requiredHostAndPort(admin);
  const metadata = {
    ...(dataplane && { [NODE_KEYS.dataplane]: JSON.stringify(dataplane) }),
    ...(checked && { [NODE_KEYS.adminAddress]: checked.host, [NODE_KEYS.adminPort]: String(checked.port) }),
    ...(given as Record<string, JsonValue> | undefined),
    ...(health && { features: [HEALTH_FEATURE, given?.features ?? []].flat() as string[] }),
  };
  return Object.keys(metadata).length > 0 ? { metadata } : {};
}

/** A bootstrap that makes stock Envoy take all its configuration from an ADS server. */
export function envoyBootstrap(options: BootstrapOptions): Bootstrap {
  const { id, xds, admin, zone, mode = "delta", tls, token, health } = options;
  const server = requiredHostAndPort(xds);
  const adminAddress = admin === undefined ? undefined : requiredHostAndPort(admin);
  // Without a zero timeout, an Envoy that cannot reach us starts with no listeners after 15 s.
  const source = () => ({ ...adsSource(), initialFetchTimeout: "0s" as const });
  const credentials = token !== undefined && {
    initialMetadata: [{ key: "authorization", value: `Bearer ${checkedToken(token)}` }],
  };
  // By default Envoy waits up to 30 s between attempts, and would send to endpoints that have left meanwhile.
  const retries = health && { retryPolicy: { retryBackOff: { baseInterval: "0.25s", maxInterval: "2s" } } as const };
  return {
    node: { id, cluster: id, ...(zone !== undefined && { locality: { zone } }), ...nodeMetadata(options) },
    ...(health && {
      hdsConfig: {
        apiType: "GRPC",
        transportApiVersion: "V3",
        grpcServices: [{ envoyGrpc: { clusterName: ADS_CLUSTER }, ...credentials }],
      },
    }),
    ...(adminAddress && { admin: { address: socketAddress(adminAddress.host, adminAddress.port) } }),
    dynamicResources: {
      adsConfig: {
        apiType: mode === "delta" ? "DELTA_GRPC" : "GRPC",
        transportApiVersion: "V3",
        grpcServices: [{ envoyGrpc: { clusterName: ADS_CLUSTER, ...retries }, ...credentials }],
        setNodeOnFirstMessageOnly: true,
      },
      cdsConfig: source(),
      ldsConfig: source(),
    },
    layeredRuntime: {
      layers: [
        { name: "static", staticLayer: { ...STATIC_RUNTIME } },
        // Envoy asks for nothing else until this is answered or times out, and an older server never answers.
        // Ours sends it ahead of the clusters however late it is, so a short wait loses nothing.
        { name: "rtds", rtdsLayer: { name: RUNTIME_LAYER, rtdsConfig: { ...adsSource(), initialFetchTimeout: "1s" } } },
      ],
    },
    staticResources: {
      clusters: [
        {
          name: ADS_CLUSTER,
          ...(isIP(server.host) ? { type: "STATIC" } : { type: "STRICT_DNS", dnsLookupFamily: "V4_PREFERRED" }),
          connectTimeout: "5s",
          ...(tls && { transportSocket: tlsSocket(tls.caCert, tls.serverName ?? server.host) }),
          loadAssignment: {
            clusterName: ADS_CLUSTER,
            endpoints: [{ lbEndpoints: [{ endpoint: { address: socketAddress(server.host, server.port) } }] }],
          },
          typedExtensionProtocolOptions: {
            [HTTP_OPTIONS]: typed(HTTP_OPTIONS, {
              explicitHttpConfig: {
                http2ProtocolOptions: { connectionKeepalive: { interval: "15s", timeout: "15s" } },
              },
            }),
          },
        },
      ],
    },
  };
}
