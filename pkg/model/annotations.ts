// The annotations by which Kubernetes, Kuma and other load balancers steer traffic. Each is honoured, or warned of.
import type { z } from "zod";
import { cidr, familyOf } from "./addresses.ts";
import { quoted, type Finding, type Path } from "./diagnostic.ts";
import { ipAddress } from "./fields.ts";
import { isKind } from "./kinds/index.ts";
import { IGNORE_ANNOTATION, SERVICE, type ServiceSpec } from "./kinds/kubernetes.ts";
import { MESH_SERVICE } from "./kinds/services.ts";
import { suggestion } from "./nearest.ts";
import { appProtocolOf, parsedProtocol, protocolNames, statedProtocol } from "./protocol.ts";
import type { Resource } from "./resource.ts";

const SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges";
const SOURCE_RANGES_POLICY = "service.cilium.io/src-ranges-policy";
const PROXY_NAME_LABEL = "service.kubernetes.io/service-proxy-name";
const ADDRESSES = [
  "metallb.io/loadBalancerIPs",
  "metallb.universe.tf/loadBalancerIPs",
  "lbipam.cilium.io/ips",
  "io.cilium/lb-ipam-ips",
];
const PROTOCOL = /^(\d+)\.service\.kuma\.io\/protocol$/;
const SHARING = /\/(allow-shared-ip|(lb-ipam-)?sharing-(key|cross-namespace))$/;
const TOPOLOGY = /^service\.kubernetes\.io\/topology-(mode|aware-hints)$/;

/** The prefixes under which an annotation is meant for a mesh or a load balancer. */
const STEERING =
  /^(([\w.-]+\.)?(kuma|cilium|metallb|kube-vip|meshloom)\.io|metallb\.universe\.tf|io\.cilium[\w.-]*|service\.(alpha\.|beta\.)?kubernetes\.io)\//;
/** Controllers write these for the record, and they ask for nothing. */
const RECORDS = /\/(ip-allocated-from-pool|vipHost|display-name)$/;
const ZONAL = /^meshloom\.io\/zonal-spillover(-ratio)?$/;

const ADVICE: [RegExp, string][] = [
  [/\/address-pool$/, "pools have no names here, so choose a LoadBalancer with spec.loadBalancerClass"],
  [SHARING, "to share an address, give each Service the same spec.loadBalancerIP"],
  [TOPOLOGY, "to keep traffic in its zone, set spec.trafficDistribution to PreferSameZone"],
  [/^kube-vip\.io\/loadbalancerIPs$/, "set spec.loadBalancerIP"],
  [/kuma\.io\/(mesh|workload|service-account)$/, "write it as a label"],
];

export const protocolAnnotation = (port: number): string => `${port}.service.kuma.io/protocol`;

/** A Service's spec with what its annotations add, and what is wrong with those. */
export function annotatedService({ spec, annotations, labels, protocols }: Resource<ServiceSpec>): {
  spec: ServiceSpec;
  findings: Finding[];
} {
  const findings: Finding[] = [];
  const report = (severity: Finding["severity"], code: string, key: string, message: string, under = "annotations") =>
    findings.push({ severity, code, path: ["metadata", under, key], inDocument: true, message });
  const listIn = <Item>(key: string, item: z.ZodType<Item>): Item[] => {
    const written = annotations[key]?.split(",").map((each) => each.trim()) ?? [];
    const results = written.filter(Boolean).map((each) => item.safeParse(each));
    const issues = results.flatMap(({ error }) => error?.issues ?? []);
    for (const { message } of issues) report("error", "invalid", key, message);
    return issues.length > 0 ? [] : results.map(({ data }) => data!);
  };

  const annotatedRanges = listIn(SOURCE_RANGES, cidr);
  const ranges = spec.loadBalancerSourceRanges?.length ? spec.loadBalancerSourceRanges : annotatedRanges;
  if (ranges.length > 0 && annotations[SOURCE_RANGES_POLICY]?.toLowerCase() === "deny") {
    const message = "is not supported, and ignoring it would admit the ranges that it denies; list those to allow";
    report("error", "unsupported", SOURCE_RANGES_POLICY, message);
  }

  const isBalanced = spec.type === "LoadBalancer";
  let requested: ServiceSpec["requested"] =
    isBalanced && spec.loadBalancerIP ? { addresses: [spec.loadBalancerIP] } : undefined;
  for (const key of isBalanced ? ADDRESSES : []) {
    for (const address of listIn(key, ipAddress)) {
      const earlier = requested?.addresses.find((each) => familyOf(each) === familyOf(address));
      if (earlier === undefined) requested = { addresses: [...(requested?.addresses ?? []), address], annotation: key };
      else if (earlier !== address) {
        const message = `${address} is ignored, since the Service asks for ${earlier} and has one address a family; keep one`;
        report("warning", "unsupported", key, message);
      }
    }
  }

  for (const [key, value] of Object.entries(annotations)) {
    const [, number] = PROTOCOL.exec(key) ?? [];
    if (number === undefined) continue;
    const port = spec.ports.find((each) => String(each.port) === number && each.protocol === "TCP");
    const known = protocolNames(protocols).filter((each) => parsedProtocol(each, protocols) !== "udp");
    const [annotated, own] = [value, port?.appProtocol].map((name) => appProtocolOf(statedProtocol(name, protocols)));
    if (!port) report("warning", "no-effect", key, `has no effect, since no TCP port is ${number}; name one that is`);
    else if (!known.some((each) => each === annotated)) {
      const fix = suggestion(value, known, `write one of ${known.join(", ")}`);
      report(
        "warning",
        "unknown-protocol",
        key,
        `${quoted(value)} is not a protocol over TCP, so it is ignored; ${fix}`,
      );
    } else if (own !== "unknown" && own !== annotated)
      report("warning", "no-effect", key, "has no effect, since the port's appProtocol goes first; remove one of them");
  }

  if (PROXY_NAME_LABEL in labels) {
    const message =
      "is ignored, so the Service is served all the same; use spec.loadBalancerClass to leave it to another";
    report("warning", "unsupported", PROXY_NAME_LABEL, message, "labels");
  }
  if (isBalanced && IGNORE_ANNOTATION in annotations) {
    const message =
      "is ignored by load balancers, and only keeps sidecars out; use spec.loadBalancerClass to leave it to another";
    report("warning", "unsupported", IGNORE_ANNOTATION, message);
  }
  if (!isBalanced && spec.sessionAffinity === "ClientIP") {
    const message = "is honoured only by a load balancer; for sidecars, use a MeshLoadBalancingStrategy with a hash";
    findings.push({ severity: "warning", code: "unsupported", path: ["sessionAffinity"], message });
  }
  return { spec: { ...spec, loadBalancerSourceRanges: ranges, requested }, findings };
}

/** Whether we do what the annotation asks, or it asks for nothing. */
function isHonoured(resource: Resource, key: string, value: string): boolean {
  if (!STEERING.test(key) || RECORDS.test(key)) return true;
  if (ZONAL.test(key)) return isKind(SERVICE, resource) || isKind(MESH_SERVICE, resource);
  if (!isKind(SERVICE, resource)) return false;
  if (TOPOLOGY.test(key)) return /^disabled$/i.test(value);
  // Services that ask for one address share it, with or without a key.
  if (SHARING.test(key)) return resource.spec.requested !== undefined;
  return PROTOCOL.test(key) || [SOURCE_RANGES, SOURCE_RANGES_POLICY, IGNORE_ANNOTATION, ...ADDRESSES].includes(key);
}

export function ignoredAnnotations(resource: Resource, metadataPath: Path): Finding[] {
  return Object.entries(resource.annotations)
    .filter(([key, value]) => !isHonoured(resource, key, value))
    .map(([key]) => {
      const advice = ADVICE.find(([pattern]) => pattern.test(key))?.[1] ?? "check its spelling, or remove it";
      return {
        severity: "warning",
        code: "unsupported",
        path: [...metadataPath, "annotations", key],
        inDocument: true,
        message: `${quoted(key)} is not supported on a ${resource.kind}, and is ignored; ${advice}`,
      };
    });
}
