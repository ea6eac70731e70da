import type { Labels } from "../model/fields.ts";
import type { Protocol, StatedProtocol, Transport } from "../model/protocol.ts";

export interface Endpoint {
  /** An IP address, or for an external service perhaps a host name. */
  readonly address: string;
  readonly port: number;
  readonly ready: boolean;
  /** Set while it shuts down, by whether it can still serve. It is then not ready. */
  readonly terminating?: "serving" | "stopped";
  /** What this endpoint says of itself. Ask `MeshContext.protocol` for the service's. */
  readonly protocol: Protocol;
  /** Present if it states a plugin's protocol, which `protocol` carries. */
  readonly appProtocol?: string;
  readonly tags: Labels;
  readonly zone: string | undefined;
  /** 0 is tried first. */
  readonly priority: number;
  /** The resource that it comes from, as `<kind>/<mesh>/<name>`. */
  readonly source: string;
}

/** One entry of the protocol map. */
export interface ServicePort {
  readonly name: string;
  /** A Kubernetes Service is a `MeshService`. */
  readonly kind: ServiceKind;
  /** The service's own, and not its endpoints'. A `Tag` has only `kuma.io/service`. */
  readonly labels: Labels;
  /** `null` for a service known by its `kuma.io/service` tag. */
  readonly port: number | null;
  readonly transport: Transport;
  readonly protocol: Protocol;
  /** A plugin's protocol, if the service declares it or all its endpoints state it. Otherwise the same as `protocol`. */
  readonly appProtocol: string;
  /** Why it has that protocol, in words. */
  readonly reason: string;
  readonly external: boolean;
}

/** Somewhere to send traffic: one port of a service, or a subset of that port's endpoints. */
export interface Destination {
  /** The name of the service. */
  readonly name: string;
  readonly port: number | null;
  readonly transport: Transport;
  /** Only endpoints with these tags. */
  readonly subset: Labels | undefined;
  /** The name of its Envoy cluster. */
  readonly cluster: string;
}

/** A resource of a kind that a plugin defines. It is frozen. */
export interface CustomResource<Spec = unknown> {
  /** `<name>.<namespace>` for one that was given in Kubernetes form with a namespace. */
  readonly name: string;
  readonly labels: Labels;
  readonly spec: Spec;
}

/** How far a client prefers endpoints in its own `topology.kubernetes.io/zone`. */
export interface ZonalAffinity {
  readonly mode: "DISABLED" | "SPILL_CROSS_ZONE" | "STAY_WITHIN_ZONE";
  /** When spilling: the healthy share of the zone's endpoints, from 0 to 1, below which traffic goes everywhere. */
  readonly ratio: number;
}

/** Whether a service is called with mutual TLS. */
export interface ServiceTls {
  /** Callers use TLS: every endpoint's proxy is ready for it, or some endpoint takes nothing else. */
  readonly ready: boolean;
  /** Some endpoint takes nothing else. */
  readonly strict: boolean;
  /** The SPIFFE IDs that callers accept from it. */
  readonly identities: readonly string[];
}

/** How many of a service's endpoints are a sidecar's HTTP inbound, if any are. */
export type SidecarCoverage = "all" | "some";

/** A port on which a workload takes traffic. */
export interface Inbound {
  /** Its name, or else its port number. */
  readonly section: string;
  readonly port: number;
  readonly transport: Transport;
  readonly protocol: Protocol;
  /** A plugin's protocol, if it speaks one. Otherwise the same as `protocol`. */
  readonly appProtocol: string;
  /** Whether it takes mutual TLS, and if `strict`, nothing else. */
  readonly tls: "off" | "permissive" | "strict";
}

/** How a service is referred to. `Tag` is a service known only by its `kuma.io/service` tag. */
export type ServiceKind = "MeshService" | "MeshExternalService" | "Tag";

export interface PortDefinition {
  readonly port: number | null;
  readonly name: string | undefined;
  readonly transport: Transport;
  /** For a service with numbered ports, what this one declares. */
  readonly declared: StatedProtocol | undefined;
  /** The Dataplanes of a generated service disagree on its ports, and a reference must name this one to reach it. */
  readonly isSecondary?: boolean;
}

/** What a service is, apart from its endpoints, however it was written. */
export interface Service {
  readonly kind: ServiceKind;
  readonly name: string;
  readonly labels: Labels;
  readonly ports: readonly PortDefinition[];
  /** It comes from `kuma.io/workload` labels, and yields to every other service. */
  readonly isGenerated?: boolean;
  /** For a Kubernetes Service. */
  readonly clusterIps?: readonly string[];
}

/** What one HostnameGenerator makes of a service that it selects. */
export type GeneratedName = { readonly generator: string } & (
  | { readonly hostname: string; readonly isGlobal: boolean }
  | { readonly fault: string }
);

/** A destination with what the host needs to know of it. */
export interface ResolvedDestination extends Destination {
  /** Equal for equal destinations. */
  readonly key: string;
  readonly serviceId: string;
  readonly portId: string;
  readonly portName: string | undefined;
  readonly exists: boolean;
  /** For a tagged service whose endpoints have several ports, the one that the reference named. */
  readonly endpointPort?: number | undefined;
}

export const serviceId = (kind: ServiceKind, name: string): string => `${kind}/${name}`;

export const splitServiceId = (id: string): [kind: ServiceKind, name: string] => [
  id.slice(0, id.indexOf("/")) as ServiceKind,
  id.slice(id.indexOf("/") + 1),
];

export const portId = (service: string, { port, transport }: Pick<PortDefinition, "port" | "transport">): string =>
  `${service}:${port ?? ""}/${transport}`;

export type TlsMode = "strict" | "permissive";

/** What a Dataplane with mutual TLS proves, and how each inbound treats callers who prove nothing. */
export interface Identity {
  readonly issuer: string;
  /** Its SPIFFE IDs, and then a `kuma://<tag>/<value>` for each tag. */
  readonly uris: readonly string[];
  /** By `socketKey`. */
  readonly inbounds: Readonly<Record<string, { readonly mode: TlsMode; readonly spiffeId: string }>>;
  /** Changes when what the proxy has accepted no longer says that it is ready. The mode is no part of it. */
  readonly fingerprint: string;
  /** It comes from a MeshIdentity, but some inbound is permissive only because `Mesh.mtls` is. */
  readonly inheritsPermissive?: boolean;
  /** It takes no plaintext on the ports that it does not list. */
  readonly isStrictElsewhere: boolean;
  /** Why it cannot have a certificate. */
  readonly fault?: string;
}
