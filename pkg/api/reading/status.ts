// What Kuma's controllers would write about proxies and services. Here it is worked out when it is asked for.
import { meshState, type MeshState } from "../../context/state.ts";
import { isInboundReady } from "../../context/tables/health.ts";
import { hostnamesOf } from "../../context/tables/hostnames.ts";
import { selectedDataplanesOf, servesPort } from "../../context/tables/selection.ts";
import { addressesOf, virtualIpOf } from "../../context/tables/virtual-ips.ts";
import { workloadDataplanes } from "../../context/tables/workloads.ts";
import { portId, serviceId, type Service } from "../../context/types.ts";
import type { Internals } from "../../control-plane/internals.ts";
import { DATAPLANE, type Dataplane } from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import { MESH_EXTERNAL_SERVICE, MESH_SERVICE, WORKLOAD, type MeshServiceSpec } from "../../model/kinds/services.ts";
import type { Resource } from "../../model/resource.ts";

export const STATUSES = ["Online", "Offline", "Partially degraded"] as const;
type ProxyStatus = (typeof STATUSES)[number];

export const portIdsOf = ({ kind, name, ports }: Service): string[] =>
  ports.map((port) => portId(serviceId(kind, name), port));

export const isConnected = (internals: Internals, mesh: string, name: string): boolean =>
  internals.presenceOf(`${mesh}.${name}`)?.isConnected === true;

/** One that serves nothing, such as a gateway, need only be connected. */
export function proxyStatus(internals: Internals, dataplane: Dataplane): ProxyStatus {
  if (!isConnected(internals, dataplane.mesh, dataplane.name)) return "Offline";
  const state = meshState(internals.store.snapshot, dataplane.mesh);
  const inbounds = dataplane.spec.inbounds.filter((inbound) => inbound.state !== "Ignored");
  const ready = inbounds.filter((inbound) => isInboundReady(state, dataplane, inbound));
  return ready.length === inbounds.length ? "Online" : ready.length > 0 ? "Partially degraded" : "Offline";
}

const proxyCounts = (internals: Internals, dataplanes: Dataplane[], isHealthy: (dataplane: Dataplane) => boolean) => ({
  connected: dataplanes.filter(({ mesh, name }) => isConnected(internals, mesh, name)).length,
  healthy: dataplanes.filter(isHealthy).length,
  total: dataplanes.length,
});

/** The part of a status that both kinds of service have. */
function nameFields(state: MeshState, service: Service): object {
  const hostnames = hostnamesOf(state, service);
  const generated = state.get("generatedNames", serviceId(service.kind, service.name)) ?? [];
  const refTo = (generator: string) => ({ hostnameGeneratorRef: { coreName: generator } });
  return {
    addresses: hostnames.map((hostname) => {
      const from = generated.find((each) => "hostname" in each && each.hostname === hostname);
      return { hostname, ...(from && { origin: "HostnameGenerator", ...refTo(from.generator) }) };
    }),
    hostnameGenerators: generated.map((each) => {
      const [reason, message] = !("hostname" in each)
        ? ["TemplateError", each.fault]
        : hostnames.includes(each.hostname)
          ? ["Generated", ""]
          : ["Collision", `another service has ${each.hostname}`];
      const status = reason === "Generated" ? "True" : "False";
      return { ...refTo(each.generator), conditions: [{ type: "Generated", status, reason, message }] };
    }),
  };
}

function meshServiceFields(internals: Internals, state: MeshState, resource: Resource<MeshServiceSpec>) {
  const servesEveryPort = (dataplane: Dataplane) =>
    resource.spec.ports.every((port) =>
      dataplane.spec.inbounds.some(
        (inbound) => servesPort(resource, port, dataplane, inbound) && isInboundReady(state, dataplane, inbound),
      ),
    );
  const dataplaneProxies = proxyCounts(internals, selectedDataplanesOf(state, resource), servesEveryPort);
  // One that is generated from a tag is a view of the tagged service.
  const [service] = (["MeshService", "Tag"] as const).flatMap(
    (kind) => state.get("services", serviceId(kind, resource.name)) ?? [],
  );
  const tls = (service ? portIdsOf(service) : []).flatMap((id) => state.get("tls", id) ?? []);
  const identities = [...new Set(tls.flatMap((each) => each.identities))].map((value) => ({ type: "SpiffeID", value }));
  return {
    spec: {
      state: dataplaneProxies.healthy > 0 ? "Available" : "Unavailable",
      identities: identities.length > 0 ? identities : undefined,
    },
    status: {
      ...(service && { ...nameFields(state, service), vips: addressesOf(state, service).map((ip) => ({ ip })) }),
      tls: { status: tls.length > 0 && tls.every(({ ready }) => ready) ? "Ready" : "NotReady" },
      dataplaneProxies,
    },
  };
}

/**
 * The `status` of a service or a workload, and the fields of its `spec` that are as much computed. They all describe what
 * proxies do, so a mesh with no Dataplane has none, and its resources keep the `written` status.
 */
export function computedFields(
  internals: Internals,
  resource: Resource,
  written: unknown,
): { spec?: object; status?: unknown } {
  const state = meshState(internals.store.snapshot, resource.mesh);
  const hasProxies = state.get("kinds", DATAPLANE.name) !== undefined;
  if (isKind(MESH_SERVICE, resource))
    return hasProxies
      ? meshServiceFields(internals, state, resource)
      : { spec: { state: resource.spec.state ?? "Unavailable" }, status: written ?? {} };
  if (!hasProxies && written !== undefined) return {};
  if (resource.kind === WORKLOAD.name && !resource.isCustom) {
    const isHealthy = (dataplane: Dataplane) =>
      dataplane.spec.inbounds.some((inbound) => isInboundReady(state, dataplane, inbound));
    return {
      status: { dataplaneProxies: proxyCounts(internals, workloadDataplanes(state, resource.name), isHealthy) },
    };
  }
  if (resource.kind !== MESH_EXTERNAL_SERVICE.name) return {};
  const service = hasProxies ? state.get("services", serviceId("MeshExternalService", resource.name)) : undefined;
  return { status: service ? { ...nameFields(state, service), vip: { ip: virtualIpOf(state, service) } } : {} };
}
