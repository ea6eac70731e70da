// Other projects' Kubernetes kinds. We read none of them, and warn of those that would steer or guard traffic.
import { isObject } from "../util/plain.ts";
import { quoted, type Finding } from "./diagnostic.ts";

/** Each pattern is matched against `<group>/<kind>`, and the first that fits gives the advice. */
const STEERING_KINDS: [RegExp, string][] = [
  [/^(metallb|cilium)\.io\/.*(Address|LoadBalancerIP)Pool$/, "put its addresses in a LoadBalancer's spec.addresses"],
  [
    /^(metallb|cilium)\.io\/.*(L2|BGP|BFD)/,
    "Meshloom announces no addresses, so route them to the load balancer's hosts",
  ],
  [
    /NetworkPolicy$|^(security\.istio|policy\.linkerd)\.io\//,
    "no proxy enforces it, so write a MeshTrafficPermission or a Service's loadBalancerSourceRanges",
  ],
  [
    /^gateway\.networking\.(x-)?k8s\.io\/|^(networking\.k8s\.io|extensions)\/Ingress$|^networking\.istio\.io\//,
    "write a MeshHTTPRoute or a MeshTCPRoute",
  ],
  [/^discovery\.k8s\.io\/EndpointSlice$/, "write it as discovery.k8s.io/v1"],
  [/^core\/(Service|Endpoints|Node)$/, "write its apiVersion as v1"],
  [/^((metallb|cilium)\.io|multicluster\.x-k8s\.io)\//, "leave it to the system that it is for"],
];

const at = (value: unknown, path: readonly string[]) =>
  path.reduce((parent, step) => (isObject(parent) ? parent[step] : undefined), value);

/** Where a Namespace, a Pod or a workload's template holds Kuma's settings. */
const KUMA_SETTINGS = [[], ["spec", "template"], ["spec", "jobTemplate", "spec", "template"]].flatMap((path) => [
  [...path, "metadata", "labels"],
  [...path, "metadata", "annotations"],
]);

export function foreignFindings(apiVersion: string, kind: string, document: object): Finding[] {
  const ignored = `the ${kind} ${quoted(at(document, ["metadata", "name"]) ?? "")} is not read`;
  const warning = { severity: "warning", code: "unsupported", inDocument: true } as const;
  const advice = STEERING_KINDS.find(([pattern]) => pattern.test(`${apiVersion.split("/")[0]}/${kind}`))?.[1];
  if (advice) return [{ ...warning, path: ["kind"], message: `${ignored}; ${advice}` }];
  return KUMA_SETTINGS.flatMap((path) => {
    const keys = Object.keys(at(document, path) ?? {}).filter((key) => /(^|\.)kuma\.io\//.test(key));
    const fix = "write a Dataplane for each proxy, and a kuma.io/mesh label on each resource outside the default mesh";
    return keys.length > 0
      ? { ...warning, path, message: `${ignored}, so neither is its ${keys.join(", ")}; ${fix}` }
      : [];
  });
}
