// The benchmark's meshes. `jiti test/bench/meshes.ts sparse [scale]` prints one as YAML.
import { dump } from "js-yaml";

export interface Mesh {
  name: string;
  resources: Resource[];
  /** Those that connect. */
  proxies: { id: string; zone?: string; dataplane?: string }[];
  services: number;
  /** How many services each of those proxies reaches. */
  calls: number;
}

export interface Resource {
  type: string;
  name: string;
  [field: string]: unknown;
}

const CALLS = 20;
const HOT_ENDPOINTS = 10;
export const HOT = "hot";
const ZONES = ["zone-a", "zone-b", "zone-c"];

export const range = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, at) => make(at));

function seeded(seed: number): () => number {
  return () => (seed = (Math.imul(seed, 1_664_525) + 1_013_904_223) >>> 0) / 2 ** 32;
}

function shuffled(count: number, random: () => number): number[] {
  const keys = range(count, random);
  return [...keys.keys()].toSorted((a, b) => keys[a]! - keys[b]!);
}

export const serviceName = (index: number) => `service-${index}`;
export const addressOf = (block: number, index: number) => `10.${block}.${index >> 8}.${index & 255}`;
const resource = (type: string, name: string, fields: object): Resource => ({ type, mesh: "default", name, ...fields });

export const WHOLE_MESH = { kind: "Mesh" };
export const serviceRef = (name: string) => ({ kind: "MeshService", name });
const workloadRef = (app: string) => ({ kind: "Dataplane", labels: { app } });

/** A policy for what proxies send to the target: those that `selects` names, or else all. */
const outboundPolicy = (type: string, name: string, targetRef: object, fields: object, selects?: object) =>
  resource(type, name, { spec: { ...(selects && { targetRef: selects }), to: [{ targetRef, ...fields }] } });

export const requestTimeout = (name: string, target: object, duration: string, selects?: object) =>
  outboundPolicy("MeshTimeout", name, target, { default: { http: { requestTimeout: duration } } }, selects);

export const meshWideTimeout = (duration: string) =>
  outboundPolicy("MeshTimeout", "all", WHOLE_MESH, {
    default: { connectionTimeout: "2s", idleTimeout: "10m", http: { requestTimeout: duration } },
  });

const meshWideRetry = outboundPolicy("MeshRetry", "all", WHOLE_MESH, {
  default: { http: { numRetries: 3, retryOn: ["5xx", "HttpMethodGet"], backOff: { baseInterval: "20ms" } } },
});

export const meshService = (name: string, fields?: object) =>
  resource("MeshService", name, {
    spec: {
      selector: { dataplaneLabels: { matchLabels: { app: name } } },
      ports: [{ port: 80, targetPort: "http", appProtocol: "http" }],
      ...fields,
    },
  });

export const outbound = (name: string, port: number) => ({ port, backendRef: { ...serviceRef(name), port: 80 } });
export const outboundTo = (index: number) => outbound(serviceName(index), 20_000 + index);

export const dataplane = (name: string, app: string, address: string, networking?: object, zone?: string) =>
  resource("Dataplane", name, {
    labels: { app, version: "v1", ...(zone && { "topology.kubernetes.io/zone": zone }) },
    networking: {
      address,
      inbound: [{ name: "http", port: 8080, servicePort: 8081, protocol: "http" }],
      ...networking,
    },
  });

function route(name: string) {
  const rule = (value: string, filters: object[]) => ({
    matches: [{ path: { type: "PathPrefix", value } }],
    default: { filters, backendRefs: [{ ...serviceRef(name), port: 80 }] },
  });
  const tagged = { type: "RequestHeaderModifier", requestHeaderModifier: { set: [{ name: "x-api", value: "v2" }] } };
  return outboundPolicy("MeshHTTPRoute", name, serviceRef(name), { rules: [rule("/v2", [tagged]), rule("/", [])] });
}

const MUTUAL_TLS = [
  { type: "Mesh", name: "default", mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] } },
  resource("MeshTrafficPermission", "all", {
    spec: { rules: [{ default: { allow: [{ spiffeID: { type: "Prefix", value: "spiffe://default" } }] } }] },
  }),
];

/** Services of two Dataplanes each. `reach` gives a Dataplane's means of calling others, and only those with one connect. */
function replicatedServices(
  services: number,
  reach: (service: number, replica: number) => object | undefined,
  { mutualTls = false, zonal = false } = {},
) {
  const resources: Resource[] = mutualTls ? [...MUTUAL_TLS] : [{ type: "Mesh", name: "default" }];
  resources.push(meshWideTimeout("10s"), meshWideRetry);
  const proxies: Mesh["proxies"] = [];
  for (let service = 0; service < services; service++) {
    const app = serviceName(service);
    resources.push(meshService(app, zonal ? { trafficDistribution: "PreferSameZone" } : {}));
    if (service % 10 === 0) resources.push(route(app));
    for (const replica of [0, 1]) {
      const [networking, zone] = [reach(service, replica), zonal ? ZONES[(service + replica) % 3] : undefined];
      resources.push(dataplane(`${app}-${replica}`, app, addressOf(replica, service), networking, zone));
      if (networking) proxies.push({ id: `default.${app}-${replica}`, zone });
    }
  }
  return { resources, proxies, services };
}

/**
 * Each proxy calls 20 services and the hot one. `10x` has nine times as many more that nobody calls, `secure` has
 * mutual TLS, and in `ports` no two callers reach a service on the same local port.
 */
export function sparseMesh(services: number, name: "sparse" | "10x" | "secure" | "ports" = "sparse"): Mesh {
  const random = seeded(1);
  const order = shuffled(services, random);
  // Each replica calls at its own 20 offsets into one order, so that every service has exactly 40 callers.
  const offsets = [0, 1].map(() => shuffled(services, random).slice(0, CALLS));
  function reach(service: number, replica: number) {
    const called = offsets[replica]!.map((offset) => order[(service + offset) % services]!);
    const ownPort = (index: number, at: number) => outbound(serviceName(index), 20_000 + replica * CALLS + at);
    const list =
      name === "ports"
        ? [outbound(HOT, 21_000 + 2 * service + replica), ...called.map(ownPort)]
        : [outbound(HOT, 19_999), ...called.map(outboundTo)];
    return service < services ? { outbound: list } : undefined;
  }
  const { resources, proxies } = replicatedServices(services * (name === "10x" ? 10 : 1), reach, {
    mutualTls: name === "secure",
  });
  resources.push(meshService(HOT), ...range(HOT_ENDPOINTS, (at) => dataplane(`${HOT}-${at}`, HOT, addressOf(2, at))));
  return { name, resources, proxies, services, calls: CALLS + 1 };
}

/** The proxies of a tenth of the services list every service as an outbound. */
export function wideMesh(services: number): Mesh {
  const all = { outbound: shuffled(services, seeded(1)).map(outboundTo) };
  const reach = (service: number) => (service < services / 10 ? all : undefined);
  return { ...replicatedServices(services, reach), name: "wide", calls: services };
}

interface OpenOptions {
  varied?: boolean;
  listOutbounds?: boolean | undefined;
  reachableBackends?: object;
}

/** Every proxy reaches every service: by transparent proxying, or with `listOutbounds` by a list of them all. */
export function openMesh(
  services: number,
  { varied = false, listOutbounds = false, ...narrowing }: OpenOptions = {},
): Mesh {
  const reach = listOutbounds
    ? { outbound: range(services, outboundTo) }
    : {
        inbound: [{ name: "http", port: 8080, protocol: "http" }],
        transparentProxying: { redirectPortInbound: 15_006, redirectPortOutbound: 15_001, ...narrowing },
      };
  const mesh = replicatedServices(services, () => reach, { mutualTls: varied, zonal: varied });
  if (varied) mesh.resources.push(...range(services, workloadPolicies).flat());
  return { ...mesh, name: varied ? "varied" : "open", calls: services };
}

/** A fifth of the workloads time all their calls in a way of their own, and another twentieth trace them. */
function workloadPolicies(service: number): Resource[] {
  const app = serviceName(service);
  if (service % 5 === 0) return [requestTimeout(app, WHOLE_MESH, `${2000 + service}ms`, workloadRef(app))];
  if (service % 20 !== 1) return [];
  const backends = [{ type: "OpenTelemetry", openTelemetry: { endpoint: "collector.test:4317" } }];
  const conf = { backends, sampling: { overall: 10 }, tags: [{ name: "team", literal: app }] };
  return [resource("MeshTrace", app, { spec: { targetRef: workloadRef(app), default: conf } })];
}

/**
 * Each service is one tagged Dataplane that calls three others. It has a MeshTimeout and a MeshRetry for all its
 * callers, and one of each for its own calls to the first of the three.
 */
export function perServiceMesh(services: number): Mesh {
  const order = shuffled(services, seeded(1));
  const resources = order.flatMap((service, position) => {
    const app = serviceName(service);
    const called = range(3, (at) => serviceName(order[(position + at + 1) % services]!));
    const networking = {
      inbound: [{ port: 8080, servicePort: 8081, tags: { "kuma.io/service": app, "kuma.io/protocol": "http" } }],
      outbound: called.map((name, at) => ({ port: 20_000 + at, tags: { "kuma.io/service": name } })),
    };
    const retries = { default: { http: { numRetries: 1 + (service % 5) } } };
    const policies = (name: string, target: string, selects?: object) => [
      requestTimeout(name, serviceRef(target), `${2000 + service}ms`, selects),
      outboundPolicy("MeshRetry", name, serviceRef(target), retries, selects),
    ];
    return [
      dataplane(app, app, addressOf(0, service), networking),
      ...policies(`callers-of-${app}`, app),
      ...policies(`calls-by-${app}`, called[0]!, workloadRef(app)),
    ];
  });
  const proxies = range(services, (service) => ({ id: `default.${serviceName(service)}` }));
  return { name: `per-service-${services}`, resources, proxies, services, calls: 3 };
}

export const asYaml = (resources: object[]): string =>
  resources.map((each) => dump(each, { noRefs: true })).join("---\n");

if (process.argv[1]?.endsWith("meshes.ts")) {
  const [shape = "sparse", scale = "1"] = process.argv.slice(2);
  const services = Math.round(1000 * Number(scale));
  const shapes: Record<string, () => Mesh> = {
    sparse: () => sparseMesh(services),
    "10x": () => sparseMesh(services, "10x"),
    ports: () => sparseMesh(services, "ports"),
    wide: () => wideMesh(services),
    open: () => openMesh(services),
    varied: () => openMesh(services, { varied: true }),
    "per-service": () => perServiceMesh(2 * services),
  };
  if (!shapes[shape]) throw new Error(`choose from ${Object.keys(shapes).join(", ")}`);
  process.stdout.write(asYaml(shapes[shape]().resources));
}
