// The benchmark's meshes and changes, in Kuma's 3.0 dialect. `jiti test/bench/meshes.ts sparse` prints one as YAML.
import { dump } from "js-yaml";

export type Shape = "sparse" | "wide" | "10x";

/** One change, and how the load generator knows that it has arrived: so many resources of a type hold the marker. */
export interface Step {
  name: string;
  apply: object[];
  type: "endpoints" | "routes";
  marker: Buffer;
  receipts: number;
}

const SERVICES = 1000;
const CALLS = 20;
const HOT_ENDPOINTS = 10;
const HOT = "hot";

function seeded(seed: number): () => number {
  return () => (seed = (Math.imul(seed, 1_664_525) + 1_013_904_223) >>> 0) / 2 ** 32;
}

function shuffled(count: number, random: () => number): number[] {
  const keys = Array.from({ length: count }, random);
  return [...keys.keys()].toSorted((a, b) => keys[a]! - keys[b]!);
}

const serviceName = (index: number) => `service-${index}`;
const addressOf = (block: number, index: number) => `10.${block}.${index >> 8}.${index & 255}`;
const resource = (type: string, name: string, fields: object) => ({ type, mesh: "default", name, ...fields });
const to = (targetRef: object, fields: object) => ({ spec: { to: [{ targetRef, ...fields }] } });

const meshService = (name: string) =>
  resource("MeshService", name, {
    spec: {
      selector: { dataplaneLabels: { matchLabels: { app: name } } },
      ports: [{ port: 80, targetPort: "http", appProtocol: "http" }],
    },
  });

// Every caller reaches a service on the same local port.
const outbound = (name: string, port: number) => ({ port, backendRef: { kind: "MeshService", name, port: 80 } });
const outboundTo = (index: number) => outbound(serviceName(index), 20_000 + index);

const dataplane = (name: string, app: string, address: string, outbounds: object[] = []) =>
  resource("Dataplane", name, {
    labels: { app, version: "v1" },
    networking: {
      address,
      inbound: [{ name: "http", port: 8080, servicePort: 8081, protocol: "http" }],
      ...(outbounds.length > 0 && { outbound: outbounds }),
    },
  });

const timeout = (requestTimeout: string) =>
  resource(
    "MeshTimeout",
    "all",
    to({ kind: "Mesh" }, { default: { connectionTimeout: "2s", idleTimeout: "10m", http: { requestTimeout } } }),
  );

const retry = resource(
  "MeshRetry",
  "all",
  to({ kind: "Mesh" }, { default: { http: { numRetries: 3, retryOn: ["5xx"], backOff: { baseInterval: "20ms" } } } }),
);

function route(name: string) {
  const rule = (value: string, filters: object[]) => ({
    matches: [{ path: { type: "PathPrefix", value } }],
    default: { filters, backendRefs: [{ kind: "MeshService", name, port: 80 }] },
  });
  const tagged = { type: "RequestHeaderModifier", requestHeaderModifier: { set: [{ name: "x-api", value: "v2" }] } };
  const rules = [rule("/v2", [tagged]), rule("/", [])];
  return resource("MeshHTTPRoute", name, to({ kind: "MeshService", name }, { rules }));
}

const MUTUAL_TLS = [
  { type: "Mesh", name: "default", mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] } },
  resource("MeshTrafficPermission", "all", {
    spec: { rules: [{ default: { allow: [{ spiffeID: { type: "Prefix", value: "spiffe://default" } }] } }] },
  }),
];

/** A mesh's resources, and the ids of the proxies that connect. Every service has two Dataplanes, and the hot one ten. */
export function generatedMesh(shape: Shape, { seed = 1, mutualTls = false } = {}) {
  const random = seeded(seed);
  const order = shuffled(SERVICES, random);
  // Each replica calls at its own 20 offsets into one order, so that every service has exactly 40 callers.
  const offsets = [0, 1].map(() => shuffled(SERVICES, random).slice(0, CALLS));
  function outbounds(service: number, replica: number): object[] {
    if (shape === "wide") return service < 100 ? order.map(outboundTo) : [];
    if (service >= SERVICES) return [];
    const called = offsets[replica]!.map((offset) => order[(service + offset) % SERVICES]!);
    return [outbound(HOT, 19_999), ...called.map(outboundTo)];
  }

  const resources = [...(mutualTls ? MUTUAL_TLS : [{ type: "Mesh", name: "default" }]), timeout("10s"), retry];
  const proxies: string[] = [];
  for (let service = 0; service < SERVICES * (shape === "10x" ? 10 : 1); service++) {
    const app = serviceName(service);
    resources.push(meshService(app), ...(service % 10 === 0 ? [route(app)] : []));
    for (const replica of [0, 1]) {
      const calls = outbounds(service, replica);
      resources.push(dataplane(`${app}-${replica}`, app, addressOf(replica, service), calls));
      if (calls.length > 0) proxies.push(`default.${app}-${replica}`);
    }
  }
  if (shape !== "wide") {
    resources.push(meshService(HOT));
    for (let index = 0; index < HOT_ENDPOINTS; index++)
      resources.push(dataplane(`${HOT}-${index}`, HOT, addressOf(2, index)));
  }
  return { resources, proxies };
}

export const asYaml = (resources: object[]): string => resources.map((each) => dump(each)).join("---\n");

/** A further Dataplane of the service comes, or moves to an address that nothing has had. */
function endpointStep(name: string, app: string, address: string, receipts: number): Step {
  // With its length in front, so that no longer address matches.
  const marker = Buffer.from(String.fromCharCode(address.length) + address);
  return { name, apply: [dataplane(`${app}-extra`, app, address)], type: "endpoints", marker, receipts };
}

export const hotStep = (index: number): Step => endpointStep(`hot-${index}`, HOT, addressOf(3, index), 2 * SERVICES);

export const serviceStep = (index: number, shape: Shape): Step =>
  endpointStep(`service-${index}`, serviceName(index % SERVICES), addressOf(4, index), shape === "wide" ? 200 : 40);

/** A new request timeout for the whole mesh, which changes every outbound's routes. */
export function policyStep(index: number): Step {
  const seconds = 20 + index;
  // `RouteAction.timeout`, as it is encoded.
  const marker = Buffer.from([0x42, 2, 0x08, seconds]);
  const receipts = 2 * SERVICES * (CALLS + 1);
  return { name: `policy-${index}`, apply: [timeout(`${seconds}s`)], type: "routes", marker, receipts };
}

if (process.argv[1]?.endsWith("meshes.ts")) {
  const [shape = "sparse", seed = "1"] = process.argv.slice(2);
  if (shape !== "sparse" && shape !== "wide" && shape !== "10x") throw new Error("choose sparse, wide or 10x");
  process.stdout.write(asYaml(generatedMesh(shape, { seed: Number(seed) }).resources));
}
