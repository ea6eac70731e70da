// Short ways to write resources.
import { HOST } from "./network.ts";

/** One endpoint of a tagged service. With no `servicePort` it needs no proxy of its own. */
export function endpoint(
  name: string,
  service: string,
  protocol: string | undefined,
  port: number,
  { tags = {}, ...inbound }: Record<string, unknown> & { tags?: object } = {},
) {
  const all = { "kuma.io/service": service, ...(protocol && { "kuma.io/protocol": protocol }), ...tags };
  return { type: "Dataplane", name, networking: { address: HOST, inbound: [{ port, tags: all, ...inbound }] } };
}

/** A Dataplane with no tags, which is known only by its workload. */
export const workload = (name: string, label: string, ...inbound: object[]) => ({
  type: "Dataplane",
  name,
  labels: { "kuma.io/workload": label },
  networking: { address: HOST, inbound },
});

/** A proxy that calls services. Each outbound is a port with a service's tag, or with the outbound's own fields. */
export function caller(name: string, outbounds: Record<number, string | object>, labels: object = { app: name }) {
  const outbound = Object.entries(outbounds).map(([port, to]) => ({
    address: HOST,
    port: Number(port),
    ...(typeof to === "string" ? { tags: { "kuma.io/service": to } } : to),
  }));
  return { type: "Dataplane", name, labels, networking: { address: HOST, outbound } };
}

export const service = (name: string, fields: object = {}) => ({ kind: "MeshService", name, ...fields });

export const policy = (type: string, name: string, spec: object) => ({ type, name, spec });

export const hostnameGenerator = (name: string, template: string, matchLabels = {}, kind = "meshService") =>
  policy("HostnameGenerator", name, { selector: { [kind]: { matchLabels } }, template });

/** A mesh-wide policy with one `to` entry: for a service's name, any reference, or by default the whole mesh. */
export function toPolicy(type: string, name: string, conf: object, to: string | object = { kind: "Mesh" }) {
  return policy(type, name, { to: [{ targetRef: typeof to === "string" ? service(to) : to, default: conf }] });
}

export const httpRoute = (name: string, to: string, rules: object[]) =>
  policy("MeshHTTPRoute", name, { to: [{ targetRef: service(to), rules }] });

export const tcpRoute = (name: string, to: string, backendRefs: object[]) =>
  policy("MeshTCPRoute", name, { to: [{ targetRef: service(to), rules: [{ default: { backendRefs } }] }] });

export const prefixRule = (value: string, conf: object) => ({
  matches: [{ path: { type: "PathPrefix", value } }],
  default: conf,
});

export const NO_RETRIES = { type: "Mesh", name: "default", skipCreatingInitialPolicies: ["MeshRetry"] };
