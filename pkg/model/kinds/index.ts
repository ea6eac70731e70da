import type { Kind, Resource } from "../resource.ts";
import { DATAPLANE } from "./dataplane.ts";
import { MESH_IDENTITY, MESH_TRUST } from "./identity.ts";
import { LOAD_BALANCER } from "./load-balancer.ts";
import { MESH } from "./mesh.ts";
import { EXTERNAL_SERVICE, MESH_EXTERNAL_SERVICE, MESH_SERVICE } from "./services.ts";
import { SECRET } from "./tls.ts";

export const CORE_KINDS: readonly Kind[] = [
  MESH,
  DATAPLANE,
  MESH_SERVICE,
  MESH_EXTERNAL_SERVICE,
  EXTERNAL_SERVICE,
  LOAD_BALANCER,
  MESH_IDENTITY,
  MESH_TRUST,
  SECRET,
];

/** Kuma's kinds that would let traffic in, or leave it unencrypted, if they were ignored. */
export const KUMA_GUARD_KINDS: ReadonlySet<string> = new Set(["TrafficPermission"]);

/** Every other kind of Kuma's. One that no plugin provides is `unsupported`, not unknown. */
export const KUMA_KINDS: ReadonlySet<string> = new Set(
  `CircuitBreaker ContainerPatch DataplaneInsight FaultInjection GlobalSecret HealthCheck HostnameGenerator MeshGateway
  MeshGatewayConfig MeshGatewayInstance MeshGatewayRoute MeshInsight MeshMetric MeshMultiZoneService
  MeshOpenTelemetryBackend MeshPassthrough MeshZoneAddress ProxyTemplate RateLimit Retry ServiceInsight Timeout
  TrafficLog TrafficRoute TrafficTrace VirtualOutbound Workload Zone ZoneEgress ZoneEgressInsight ZoneIngress
  ZoneIngressInsight ZoneInsight`.split(/\s+/),
);

export const isKind = <Spec>(kind: Kind<Spec>, resource: Resource | undefined): resource is Resource<Spec> =>
  resource?.kind === kind.name;
