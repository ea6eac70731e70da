// The MeshServices that Kuma would generate for a Service.
import { contentHash } from "../../../envoy/resource.ts";
import { IGNORE_ANNOTATION, type EndpointSliceSpec } from "../../../model/kinds/kubernetes.ts";
import type { Labels } from "../../../model/fields.ts";
import { GENERATED_MESH_SERVICE, type GeneratedMeshServiceSpec } from "../../../model/kinds/services.ts";
import { podAnnotation, switchOf } from "../../../model/pod-annotations.ts";
import { appProtocolOf, statedProtocol } from "../../../model/protocol.ts";
import { displayName, LABELS, type Resource } from "../../../model/resource.ts";
import { deepFrozen, isObject } from "../../../util/plain.ts";
import { SERVICE_NAME, type PodOptions, type Service } from "./dataplane.ts";

export type Slice = Resource<EndpointSliceSpec>;

const POD_LABELS = ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"];
const NAME_LENGTH = 63;

export const isIgnored = ({ annotations }: Service): boolean => switchOf(annotations[IGNORE_ANNOTATION]) === true;

/** By name, the addresses of the Pods that a slice lists. Those of other namespaces are not its Service's to claim. */
export function podsIn({ spec, labels }: Slice): [name: string, addresses: string[]][] {
  const own = labels[LABELS.namespace];
  return spec.endpoints.flatMap(({ targetRef: ref, addresses }) =>
    isObject(ref) && ref.kind === "Pod" && (ref.namespace ?? own) === own ? [[String(ref.name), addresses]] : [],
  );
}

function portsOf({ spec, protocols }: Service): GeneratedMeshServiceSpec["ports"] {
  return spec.ports
    .filter(({ protocol }) => protocol === "TCP")
    .map(({ name, port, targetPort, appProtocol }) => {
      const stated = statedProtocol(appProtocol, protocols);
      return {
        name: name ?? String(port),
        port,
        targetPort: targetPort || port,
        appProtocol: ["unknown", "udp"].includes(stated.protocol) ? "tcp" : appProtocolOf(stated),
      };
    });
}

/** One, or for a headless Service one for each Pod in its slices. */
export function meshServicesOf(
  service: Service,
  slices: readonly Slice[],
  labelsOfPod: (name: string) => Labels | undefined,
  { inboundTags = true }: PodOptions,
): Resource<GeneratedMeshServiceSpec>[] {
  const { clusterIP, selector } = service.spec;
  const isGateway = switchOf(service.annotations[podAnnotation("gateway")] ?? "false") !== false;
  if (typeof clusterIP !== "string" || !clusterIP || isIgnored(service) || isGateway) return [];
  const [serviceName, namespace, ports] = [displayName(service), service.labels[LABELS.namespace]!, portsOf(service)];
  const generated = (name: string, spec: GeneratedMeshServiceSpec, labels: Labels = {}) =>
    deepFrozen({
      kind: GENERATED_MESH_SERVICE.name,
      mesh: service.mesh,
      name: `${name}.${namespace}`,
      labels: {
        ...service.labels,
        ...labels,
        [SERVICE_NAME]: serviceName,
        "k8s.kuma.io/is-headless-service": String(clusterIP === "None"),
        [LABELS.displayName]: name,
        [LABELS.env]: "kubernetes",
        [LABELS.managedBy]: "k8s-controller",
        [LABELS.mesh]: service.mesh,
      },
      annotations: {},
      uses: [],
      spec,
    });
  if (clusterIP !== "None") {
    const wanted = { ...selector, [LABELS.namespace]: namespace };
    const selecting = inboundTags ? { dataplaneTags: wanted } : { dataplaneLabels: { matchLabels: wanted } };
    return [generated(serviceName, { service: service.name, selector: selecting, ports, vips: [clusterIP] })];
  }
  return Array.from(new Map(slices.flatMap(podsIn)), ([pod, vips]) => {
    const suffix = `-${contentHash(`${serviceName} ${pod}`).slice(0, 10)}`;
    const copied = Object.entries(labelsOfPod(pod) ?? {}).filter(([key]) => POD_LABELS.includes(key));
    return generated(
      pod.slice(0, NAME_LENGTH - suffix.length) + suffix,
      { service: service.name, selector: { dataplaneRef: { name: `${pod}.${namespace}` } }, ports, vips },
      Object.fromEntries(copied),
    );
  });
}
