// A Pod's Dataplane, by Kuma's rules.
import { protocolAnnotation } from "../../../model/annotations.ts";
import { CAPTURE_PORTS } from "../../../model/capture.ts";
import { labels as labelsSchema, type Labels } from "../../../model/fields.ts";
import { servicePortKey, type ServiceSpec } from "../../../model/kinds/kubernetes.ts";
import { SIDECAR_CONTAINER } from "../../../model/pod-annotations.ts";
import { appProtocolOf, statedProtocol } from "../../../model/protocol.ts";
import { displayName, hasLabels, LABELS, type Resource } from "../../../model/resource.ts";
import type { ApiObject } from "../api.ts";
import type { Owner, Pod } from "./pod.ts";

export interface PodOptions {
  /** The `kuma.io/zone` tag of every Pod. The default is `default`. */
  kumaZone?: string | undefined;
  /** The labels of its Node that a Pod gets. By default its zone, region and host name. */
  nodeLabels?: readonly string[] | undefined;
  /** The first of these labels that a Pod has names its workload. Failing that, its service account does. */
  workloadLabels?: readonly string[] | undefined;
  /** A Pod that a Service would select but for these labels takes none of its traffic, but has its identity ready. */
  ignoredSelectorLabels?: readonly string[] | undefined;
  /** `false` leaves inbounds without tags, as in Kuma 3.0. */
  inboundTags?: boolean | undefined;
}

export type Service = Resource<ServiceSpec>;
type ServicePort = ServiceSpec["ports"][number];

/** What a Pod's Dataplane depends on, beside the Pod. */
export interface Surroundings {
  readonly services: readonly Service[];
  /** The labels that are copied from its Node. */
  readonly node: Labels;
  /** The owners of the ReplicaSet or Job that owns the Pod. Nothing, if there is no such object. */
  readonly ownersOfOwner: readonly Owner[] | undefined;
}

interface Inbound {
  readonly port: number;
  readonly name?: string | undefined;
  readonly protocol: string;
  readonly state: "Ready" | "NotReady" | "Ignored";
  readonly tags: Labels;
  readonly isUdp: boolean;
  readonly servicePorts: readonly string[];
}

/** Kuma's inbound for a Pod that is in no Service. It only carries an identity. */
const PLACEHOLDER_PORT = 49_151;
const INSTANCE = "kuma.io/instance";
export const SERVICE_NAME = "k8s.kuma.io/service-name";

const TOP_OWNERS = new Map([
  ["ReplicaSet", "Deployment"],
  ["Job", "CronJob"],
]);

/** These say who a workload is, so they are never taken from labels that its owner chose. */
const RESERVED = /^(k8s\.kuma\.io\/.*|kuma\.io\/(service|workload|instance|protocol|zone|origin|env|display-name))$/;

const filtered = (labels: Labels, keeps: (key: string, value: string) => boolean): Labels =>
  Object.fromEntries(Object.entries(labels).filter(([key, value]) => keeps(key, value)));

const NODE_LABELS = [LABELS.zone, "topology.kubernetes.io/region", "kubernetes.io/hostname"];

/** Those of a Node's labels that its Pods get. */
export const copiedLabels = ({ metadata }: ApiObject, { nodeLabels = NODE_LABELS }: PodOptions): Labels =>
  filtered(labelsSchema.safeParse(metadata.labels).data ?? {}, (key) => nodeLabels.includes(key));

/** The Deployment or CronJob, else the direct owner, else the Pod. */
function ownerName(pod: Pod, { ownersOfOwner }: Surroundings): string {
  const [owner] = pod.owners;
  if (!owner) return pod.name;
  const top = ownersOfOwner?.find(({ kind }) => kind === TOP_OWNERS.get(owner.kind));
  // A Deployment's Pod may arrive before its ReplicaSet, and outlive it.
  const hash = `-${pod.labels["pod-template-hash"]}`;
  const isOrphan = owner.kind === "ReplicaSet" && !ownersOfOwner && owner.name.endsWith(hash);
  return top?.name ?? (isOrphan ? owner.name.slice(0, -hash.length) : owner.name);
}

/** As in Kuma, an annotation that names no protocol of ours is kept, for the user to see. */
function protocolOf({ annotations, protocols }: Service, { port, protocol, appProtocol }: ServicePort): string {
  const [own, annotated] = [appProtocol, annotations[protocolAnnotation(port)]];
  const stated = (name: string | undefined) => statedProtocol(name, protocols);
  if (protocol === "UDP") return stated(own).protocol === "udp" ? appProtocolOf(stated(own)) : "udp";
  if (!["unknown", "udp"].includes(stated(own).protocol)) return appProtocolOf(stated(own));
  return annotated && stated(annotated).protocol !== "udp" ? annotated.toLowerCase() : "tcp";
}

/** A number need not be declared by a container, but a name must be. */
function targetOf(pod: Pod, { port, targetPort, protocol }: ServicePort) {
  const wanted = targetPort || port;
  for (const { name: container, ports } of pod.containers) {
    const found = ports.find((each) => each.protocol === protocol && [each.name, each.containerPort].includes(wanted));
    if (found) return { port: found.containerPort, name: found.name, container };
  }
  return typeof wanted === "number" ? { port: wanted } : undefined;
}

/** A port that no container declares follows them all. */
function isServing({ unready, isHeldBack }: Pod, container?: string): boolean {
  return !isHeldBack && !unready.some((name) => name === SIDECAR_CONTAINER || name === (container ?? name));
}

function serviceInbounds(pod: Pod, service: Service): Inbound[] {
  const { type, selector, ports, clusterIP, publishNotReadyAddresses } = service.spec;
  const name = displayName(service);
  return (type === "ExternalName" ? [] : ports).flatMap((port): Inbound[] => {
    const target = port.protocol === "SCTP" ? undefined : targetOf(pod, port);
    if (!target) return [];
    // The members of a database's cluster must reach each other before any of them is ready.
    const isReady = !pod.isTerminating && (publishNotReadyAddresses === true || isServing(pod, target.container));
    const isSelected = hasLabels(pod.labels, selector ?? {});
    const protocol = protocolOf(service, port);
    return [
      {
        port: target.port,
        name: target.name,
        protocol,
        state: isSelected ? (isReady ? "Ready" : "NotReady") : "Ignored",
        tags: {
          ...filtered(pod.labels, (key, value) => value !== "" && !key.includes("kuma.io/")),
          [LABELS.service]: `${name}_${service.labels[LABELS.namespace]}_svc_${port.port}`,
          [SERVICE_NAME]: name,
          "k8s.kuma.io/service-port": String(port.port),
          ...(clusterIP === "None" && { [INSTANCE]: pod.name }),
        },
        isUdp: port.protocol === "UDP",
        servicePorts: isSelected ? [servicePortKey(service.name, port)] : [],
      },
    ];
  });
}

function placeholder(pod: Pod, surroundings: Surroundings): Inbound {
  // A Pod may claim any owner, and with a "_" in that name its identity could begin like another namespace's.
  const owner = ownerName(pod, surroundings).replaceAll("_", "-");
  return {
    port: PLACEHOLDER_PORT,
    protocol: "tcp",
    state: isServing(pod) ? "Ready" : "NotReady",
    tags: {
      ...filtered(pod.labels, (key, value) => value !== "" && !RESERVED.test(key)),
      [LABELS.service]: `${owner}_${pod.namespace}_svc`,
      [INSTANCE]: pod.name,
    },
    isUdp: false,
    servicePorts: [],
  };
}

/** One for each socket. Without tags, nothing else would tell two Services' inbounds apart. */
function merged(inbounds: readonly Inbound[]): Inbound[] {
  const bySocket = new Map<string, Inbound>();
  for (const inbound of inbounds) {
    const socket = `${inbound.port} ${inbound.isUdp}`;
    const earlier = bySocket.get(socket);
    const servicePorts = [...(earlier?.servicePorts ?? []), ...inbound.servicePorts];
    bySocket.set(socket, { ...(earlier && earlier.state !== "Ignored" ? earlier : inbound), servicePorts });
  }
  return [...bySocket.values()];
}

function transparentProxyingOf({ settings }: Pod) {
  const { inboundPort, outboundPort, ipFamilyMode, reachableServices, reachableBackends } = settings;
  if (!settings.transparentProxying) return undefined;
  return {
    ipFamilyMode: ipFamilyMode === "ipv4" ? "IPv4" : "DualStack",
    redirectPortInbound: inboundPort ?? CAPTURE_PORTS.inbound,
    redirectPortOutbound: outboundPort ?? CAPTURE_PORTS.outbound,
    ...(reachableServices && { reachableServices }),
    ...(reachableBackends !== undefined && { reachableBackends }),
    ...(settings.directAccessServices?.length && { directAccessServices: settings.directAccessServices }),
  };
}

/** The document that Kuma would write, and for each of its inbounds the Services' ports that it serves. */
export function podDataplane(pod: Pod, surroundings: Surroundings, options: PodOptions) {
  const { kumaZone = "default", workloadLabels = [], inboundTags: hasTags = true } = options;
  const { name, namespace, mesh, serviceAccount, settings } = pod;
  const all = surroundings.services.flatMap((service) => serviceInbounds(pod, service));
  if (all.every(({ isUdp }) => isUdp)) all.push(placeholder(pod, surroundings));
  const inbounds = settings.gateway ? [] : hasTags ? all : merged(all);
  const tagsOf = ({ tags, protocol }: Inbound) => ({
    ...tags,
    ...surroundings.node,
    [LABELS.namespace]: namespace,
    [LABELS.kumaZone]: kumaZone,
    [LABELS.protocol]: protocol,
  });
  const workload = workloadLabels.map((key) => pod.labels[key]).find(Boolean) ?? serviceAccount;
  const labels = {
    ...filtered(pod.labels, (key) => !RESERVED.test(key)),
    ...filtered(surroundings.node, (key) => !hasTags || key in pod.labels),
    [LABELS.mesh]: mesh,
    [LABELS.namespace]: namespace,
    "kuma.io/proxy-type": settings.gateway ? "gateway" : "sidecar",
    ...(serviceAccount && { "k8s.kuma.io/service-account": serviceAccount }),
    ...(workload && { [LABELS.workload]: workload }),
  };
  const transparentProxying = transparentProxyingOf(pod);
  const networking = {
    address: pod.address,
    inbound: inbounds.map((each) => ({
      ...(each.name && { name: each.name }),
      port: each.port,
      protocol: each.protocol,
      state: each.state,
      ...(hasTags && { tags: tagsOf(each) }),
    })),
    ...(settings.gateway && { gateway: { type: "DELEGATED", tags: hasTags ? tagsOf(all[0]!) : {} } }),
    ...(transparentProxying && { transparentProxying }),
  };
  const [apiVersion, metadata] = ["kuma.io/v1alpha1", { name, namespace, labels }];
  return {
    document: { apiVersion, kind: "Dataplane", mesh, metadata, spec: { networking } },
    servicePorts: inbounds.map(({ servicePorts }) => servicePorts),
  };
}
