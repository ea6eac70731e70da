import type { PluginProtocols } from "../protocol.ts";
import { BROKEN, type Kind, type Resource } from "../resource.ts";
import { dataplaneKind } from "./dataplane.ts";
import { HEALTH } from "./health.ts";
import { AUTHORITY, MESH_IDENTITY, MESH_TRUST, TLS_READY } from "./identity.ts";
import { CLUSTER_WIDE_KINDS, ENDPOINT_SLICE, ENDPOINTS, NODE, SERVICE } from "./kubernetes.ts";
import { ALLOCATION, LOAD_BALANCER } from "./load-balancer.ts";
import { MESH } from "./mesh.ts";
import { ADDRESS_BLOCK, HOSTNAME_GENERATOR } from "./names.ts";
import {
  EXTERNAL_SERVICE,
  GENERATED_MESH_SERVICE,
  meshExternalServiceKind,
  meshServiceKind,
  WORKLOAD,
} from "./services.ts";
import { SECRET } from "./tls.ts";

export const coreKinds = (protocols: PluginProtocols): Kind[] => [
  MESH,
  dataplaneKind(protocols),
  meshServiceKind(protocols),
  meshExternalServiceKind(protocols),
  EXTERNAL_SERVICE,
  WORKLOAD,
  HOSTNAME_GENERATOR,
  LOAD_BALANCER,
  MESH_IDENTITY,
  MESH_TRUST,
  SECRET,
];

/** The kinds that are in no mesh. */
export const MESHLESS_KINDS: readonly string[] = [...CLUSTER_WIDE_KINDS, HOSTNAME_GENERATOR.name];

/** The other names that a plugin cannot take: Kubernetes' own kinds, and the records that we keep beside resources. */
export const RESERVED_KINDS: readonly string[] = [
  ...[SERVICE, ENDPOINT_SLICE, ENDPOINTS, NODE, ADDRESS_BLOCK, ALLOCATION, AUTHORITY, TLS_READY, HEALTH].map(
    ({ name }) => name,
  ),
  GENERATED_MESH_SERVICE.name,
  "List",
  BROKEN,
];

/** Kuma's kinds that would let traffic in, or leave it unencrypted, if they were ignored. */
export const KUMA_GUARD_KINDS: ReadonlySet<string> = new Set(["TrafficPermission"]);

/** Every other kind of Kuma's. One that no plugin provides is `unsupported`, not unknown. */
export const KUMA_KINDS: ReadonlySet<string> = new Set(
  `CircuitBreaker ContainerPatch DataplaneInsight FaultInjection GlobalSecret HealthCheck MeshGateway
  MeshGatewayConfig MeshGatewayInstance MeshGatewayRoute MeshInsight MeshMultiZoneService
  MeshZoneAddress ProxyTemplate RateLimit Retry ServiceInsight Timeout
  TrafficLog TrafficRoute TrafficTrace VirtualOutbound Zone ZoneEgress ZoneEgressInsight ZoneIngress
  ZoneIngressInsight ZoneInsight`.split(/\s+/),
);

export const isKind = <Spec>(kind: Kind<Spec>, resource: Resource | undefined): resource is Resource<Spec> =>
  resource?.kind === kind.name;
