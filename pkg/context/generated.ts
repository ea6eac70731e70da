// The MeshServices and Workloads that Kuma would generate from Dataplanes and Kubernetes Services, as documents. None of them is stored.
import type { Labels } from "../model/fields.ts";
import { DATAPLANE, inboundTags, type Dataplane } from "../model/kinds/dataplane.ts";
import { SERVICE } from "../model/kinds/kubernetes.ts";
import {
  GENERATED_MESH_SERVICE,
  MESH_SERVICE,
  WORKLOAD,
  type GeneratedMeshServiceSpec,
  type MeshServiceSpec,
} from "../model/kinds/services.ts";
import { appProtocolOf } from "../model/protocol.ts";
import { LABELS } from "../model/resource.ts";
import { resourceOf, resourcesOf, type Reader } from "./state.ts";
import { inboundEndpoint } from "./tables/services.ts";
import {
  generatedLabels,
  hasTagMeshServices,
  isServiceName,
  mergedPorts,
  taggedDataplanes,
  workloadDataplanes,
} from "./tables/workloads.ts";
import { serviceId, type PortDefinition } from "./types.ts";

interface GeneratedResource {
  readonly type: string;
  readonly mesh: string;
  readonly name: string;
  readonly labels: Labels;
  /** A Workload's is empty. */
  readonly spec: {
    readonly selector?: MeshServiceSpec["selector"];
    readonly ports?: GeneratedMeshServiceSpec["ports"];
  };
}

const portsOf = (ports: readonly PortDefinition[]) =>
  ports.map(({ port, name, transport, declared }) => ({
    name: name ?? `${port}${transport === "UDP" ? "-udp" : ""}`,
    port: port!,
    targetPort: port!,
    appProtocol: appProtocolOf(declared!),
  }));

/** Traffic goes to the tagged service in every mode. Its MeshService is only another way to look at it. */
function taggedSpec(reader: Reader, name: string): GeneratedResource["spec"] | undefined {
  if (!hasTagMeshServices(reader) || resourceOf(reader, SERVICE, name)) return undefined;
  const inboundsOf = (dataplane: Dataplane) =>
    dataplane.spec.inbounds.filter((inbound) => inboundTags(dataplane, inbound)[LABELS.service] === name);
  const ports = portsOf(mergedPorts(taggedDataplanes(reader, name), inboundsOf, inboundEndpoint.bind(null, reader)));
  return ports.length > 0 ? { selector: { dataplaneTags: { [LABELS.service]: name } }, ports } : undefined;
}

function generatedSpec(reader: Reader, type: string, name: string): GeneratedResource["spec"] | undefined {
  if (!isServiceName(name) || resourceOf(reader, { name: type }, name)) return undefined;
  if (type === WORKLOAD.name) return workloadDataplanes(reader, name).length > 0 ? {} : undefined;
  if (type !== MESH_SERVICE.name) return undefined;
  const service = reader.get("services", serviceId("MeshService", name));
  return service?.isGenerated
    ? { selector: { dataplaneLabels: { matchLabels: { [LABELS.workload]: name } } }, ports: portsOf(service.ports) }
    : taggedSpec(reader, name);
}

/** A written MeshService goes before the one that a Kubernetes Service gives. */
function ofKubernetesService(reader: Reader, name: string): GeneratedResource | undefined {
  const generated = resourceOf(reader, GENERATED_MESH_SERVICE, name);
  if (!generated || !hasTagMeshServices(reader) || resourceOf(reader, MESH_SERVICE, name)) return undefined;
  const [{ mesh, labels }, { selector, ports }] = [generated, generated.spec];
  return { type: MESH_SERVICE.name, mesh, name, labels, spec: { selector, ports } };
}

/** Nothing for a kind that is not generated, or where a resource of that name is written. */
export function generatedResource(reader: Reader, type: string, name: string): GeneratedResource | undefined {
  if (type === MESH_SERVICE.name && name.includes(".")) return ofKubernetesService(reader, name);
  const spec = generatedSpec(reader, type, name);
  const labels = {
    ...generatedLabels(reader.mesh, name, `${type.toLowerCase()}-generator`),
    [LABELS.kumaZone]: "default",
  };
  return spec && { type, mesh: reader.mesh, name, labels, spec };
}

/** In order of name. */
export function generatedResources(reader: Reader, type: string): GeneratedResource[] {
  if (type !== MESH_SERVICE.name && type !== WORKLOAD.name) return [];
  const names = resourcesOf(reader, DATAPLANE).flatMap((dataplane) => [
    dataplane.labels[LABELS.workload] ?? "",
    ...dataplane.spec.inbounds.map((inbound) => inboundTags(dataplane, inbound)[LABELS.service] ?? ""),
  ]);
  const ofServices = resourcesOf(reader, GENERATED_MESH_SERVICE).map(({ name }) => name);
  return [...new Set([...names, ...ofServices])]
    .toSorted()
    .flatMap((name) => generatedResource(reader, type, name) ?? []);
}
