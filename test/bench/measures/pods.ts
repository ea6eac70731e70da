// What 10,000 Pods add to the memory of a control plane that reads them from a cluster.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { range, type Mesh } from "../meshes.ts";
import { scaled } from "../options.ts";
import { saveHeap, saveProfile, startMeshloom, WORK } from "../processes.ts";
import { keep, notes, printRow, rounded } from "../report.ts";

const [WORKLOADS, REPLICAS, NAMESPACES, NODES] = [scaled(1000), 10, 50, 300];
const TIME = "2027-01-01T00:00:00Z";

const object = (name: string, metadata: object, rest: object = {}) => ({
  metadata: { name, uid: randomUUID(), resourceVersion: "1", creationTimestamp: TIME, ...metadata },
  ...rest,
});
const placeOf = (workload: number) => ({ name: `service-${workload}`, namespace: `team-${workload % NAMESPACES}` });
const selectorOf = (name: string) => ({ "app.kubernetes.io/name": name, "app.kubernetes.io/instance": `${name}-prod` });
const hashOf = (workload: number) => `7d9f${String(workload).padStart(6, "b")}`;
const nodeOf = (at: number) => `ip-10-0-${at % NODES}-17.eu-west-1.compute.internal`;
const ipOf = (first: number, at: number) => `10.${first}.${at >> 8}.${at & 255}`;

const container = (name: string, fields: object) => ({
  name,
  image: `registry.example.com/${name}:1.42.0`,
  env: range(20, (at) => ({ name: `SETTING_${at}`, value: `a value that setting ${at} has` })),
  resources: { requests: { cpu: "100m", memory: "128Mi" }, limits: { memory: "512Mi" } },
  volumeMounts: range(4, (at) => ({ name: `volume-${at}`, mountPath: `/var/run/volume-${at}`, readOnly: true })),
  readinessProbe: { httpGet: { path: "/8080/ready", port: 9001 }, periodSeconds: 10 },
  ...fields,
});
const running = (name: string) => ({
  name,
  ready: true,
  containerID: randomUUID(),
  state: { running: { startedAt: TIME } },
});

/** About 12 kB, as a Helm chart's Deployment makes it and the injector leaves it. */
function pod(at: number) {
  const workload = Math.floor(at / REPLICAS);
  const [{ name, namespace }, hash] = [placeOf(workload), hashOf(workload)];
  const metadata = {
    namespace,
    labels: {
      ...selectorOf(name),
      "app.kubernetes.io/version": "1.42.0",
      "app.kubernetes.io/managed-by": "Helm",
      "helm.sh/chart": `${name}-1.42.0`,
      "pod-template-hash": hash,
      "kuma.io/mesh": "default",
    },
    annotations: {
      "checksum/config": hash.repeat(6),
      "kuma.io/sidecar-injected": "true",
      "kuma.io/sidecar-uid": "5678",
      "kuma.io/transparent-proxying": "enabled",
      "kuma.io/transparent-proxying-inbound-port": "15006",
      "kuma.io/transparent-proxying-outbound-port": "15001",
    },
    ownerReferences: [{ apiVersion: "apps/v1", kind: "ReplicaSet", name: `${name}-${hash}`, controller: true }],
    managedFields: range(100, (field) => ({ [`f:field-${field}`]: { ".": {}, "f:name": {}, "f:value": {} } })),
  };
  return object(`${name}-${hash}-${at.toString(36).padStart(5, "x")}`, metadata, {
    spec: {
      serviceAccountName: name,
      nodeName: nodeOf(at),
      initContainers: [container("kuma-init", {}), container("kuma-sidecar", { restartPolicy: "Always" })],
      containers: [container("app", { ports: [{ name: "http", containerPort: 8080, protocol: "TCP" }] })],
    },
    status: {
      phase: "Running",
      podIP: ipOf(1, at),
      conditions: ["Initialized", "Ready", "PodScheduled"].map((type) => ({ type, status: "True" })),
      initContainerStatuses: [running("kuma-init"), running("kuma-sidecar")],
      containerStatuses: [running("app")],
    },
  });
}

function slice(workload: number) {
  const { name, namespace } = placeOf(workload);
  const endpoints = range(REPLICAS, (at) => pod(workload * REPLICAS + at)).map(({ metadata, spec, status }: any) => ({
    addresses: [status.podIP],
    conditions: { ready: true, serving: true, terminating: false },
    nodeName: spec.nodeName,
    targetRef: { kind: "Pod", name: metadata.name, namespace, uid: metadata.uid },
  }));
  const metadata = { namespace, labels: { "kubernetes.io/service-name": name } };
  return object(`${name}-abcde`, metadata, { addressType: "IPv4", ports: [{ name: "http", port: 8080 }], endpoints });
}

type Collections = Record<string, [count: number, make: (at: number) => object]>;

const EMPTY: Collections = {
  namespaces: [NAMESPACES, (at) => object(`team-${at}`, { labels: { "kuma.io/sidecar-injection": "enabled" } })],
  nodes: [
    NODES,
    (at) => {
      const place = {
        "topology.kubernetes.io/zone": `eu-west-1${"abc"[at % 3]}`,
        "topology.kubernetes.io/region": "eu-west-1",
      };
      return object(nodeOf(at), { labels: { ...place, "kubernetes.io/hostname": nodeOf(at) } });
    },
  ],
  services: [
    WORKLOADS,
    (at) => {
      const [{ name, namespace }, ports] = [
        placeOf(at),
        [{ name: "http", port: 80, targetPort: "http", appProtocol: "http" }],
      ];
      return object(name, { namespace }, { spec: { clusterIP: ipOf(96, at), selector: selectorOf(name), ports } });
    },
  ],
};

const POPULATED: Collections = {
  ...EMPTY,
  pods: [WORKLOADS * REPLICAS, pod],
  endpointslices: [WORKLOADS, slice],
  replicasets: [
    WORKLOADS,
    (at) => {
      const { name, namespace } = placeOf(at);
      return object(`${name}-${hashOf(at)}`, { namespace, ownerReferences: [{ kind: "Deployment", name }] });
    },
  ],
};

/** It lists them in pages, and its watches say nothing. */
async function startApiServer(collections: Collections) {
  const server = http.createServer((request, response) => {
    const { pathname, searchParams: query } = new URL(request.url!, "http://cluster");
    if (request.method !== "GET" || pathname.includes("leases")) return void response.writeHead(403).end();
    if (query.has("watch")) return response.flushHeaders();
    const [count, make] = collections[pathname.split("/").at(-1)!] ?? [0, Object];
    const from = Number(query.get("continue"));
    const to = Math.min(from + Number(query.get("limit")), count);
    const items = range(to - from, (at) => make(from + at));
    response.end(JSON.stringify({ metadata: { resourceVersion: "1", continue: to < count ? String(to) : "" }, items }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cluster = {
    server: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    "insecure-skip-tls-verify": true,
  };
  const kubeconfig = join(WORK, "kubeconfig");
  const contexts = [{ name: "bench", context: { cluster: "bench", user: "bench" } }];
  writeFileSync(
    kubeconfig,
    JSON.stringify({ clusters: [{ name: "bench", cluster }], contexts, "current-context": "bench" }),
  );
  return { kubeconfig, close: () => server.close().closeAllConnections() };
}

async function heapWith(name: string, collections: Collections, services: number): Promise<number> {
  const { kubeconfig, close } = await startApiServer(collections);
  const mtls = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] };
  const mesh = { name, resources: [{ type: "Mesh", name: "default", mtls }] } as unknown as Mesh;
  const { server, loaded } = await startMeshloom(mesh, { kubernetes: { kubeconfig } });
  const { secured } = await server.ask("secured");
  if (secured !== services) throw new Error(`${secured} services have sidecars, and not ${services}`);
  printRow(`${name}: read the cluster`, "meshloom", "", loaded);
  const [{ mb }, { rssMb }] = [await server.ask("heap"), await server.ask("usage")];
  notes.add(`${name}: ${rounded(mb)} MB of heap, and ${rounded(rssMb)} MB resident just after the start`);
  await saveProfile(server, name);
  await saveHeap(server, name);
  await server.stop();
  close();
  return mb;
}

export async function measurePods(): Promise<void> {
  const [empty, populated] = [await heapWith("no pods", EMPTY, 0), await heapWith("pods", POPULATED, WORKLOADS)];
  keep("podsHeapMb", "", { value: populated - empty });
}
