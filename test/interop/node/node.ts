// A cluster of one node, which is the hub of a test's network. The API server, the controller manager and kube-proxy
// are the real ones. The scheduler, the kubelet and the cluster's DNS are stand-ins, and know nothing of Meshloom.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import dnsPacket from "dns-packet";
import type { AtEnd } from "../../support/folder.ts";
import { startNetwork, type Host } from "../../support/namespaces.ts";
import { KUBERNETES, SERVICE_RANGE, startCluster, type Cluster } from "../kubernetes-cluster.ts";
import { runPod, type RunningPod } from "./kubelet.ts";

const NODE = "node-1";
const DNS_ADDRESS = SERVICE_RANGE.replace("0/24", "10");
const CONTROLLERS = "deployment,replicaset,job,endpointslice,serviceaccount,root-ca-cert-publisher";
const NXDOMAIN = 3;

/** Answers for Services, at a Service of its own. */
async function serveDns(cluster: Cluster, hub: Host, addressOf: (name: string) => string | undefined) {
  const metadata = { name: "kube-dns", namespace: "kube-system", labels: { "kubernetes.io/service-name": "kube-dns" } };
  const ports = [{ name: "dns", port: 53, protocol: "UDP" }];
  const endpoints = [{ addresses: [hub.address] }];
  await cluster.apply(
    { apiVersion: "v1", kind: "Service", metadata, spec: { clusterIP: DNS_ADDRESS, ports } },
    { apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice", metadata, addressType: "IPv4", ports, endpoints },
  );
  const socket = await hub.bind(53, hub.address);
  socket.on("message", (message, from) => {
    const { id, questions } = dnsPacket.decode(message);
    const [{ name, type }] = questions;
    const data = addressOf(name.toLowerCase());
    const answers = data && type === "A" ? [{ name, type, ttl: 5, data }] : [];
    const flags = dnsPacket.RECURSION_AVAILABLE | (data ? 0 : NXDOMAIN);
    socket.send(dnsPacket.encode({ type: "response", id, flags, questions, answers }), from.port, from.address);
  });
}

export async function startNode(atEnd: AtEnd) {
  const network = await startNetwork(atEnd);
  const { hub } = network;
  await hub.sh(`echo 1 >/proc/sys/net/ipv4/ip_forward; ip route add ${SERVICE_RANGE} dev eth0`);
  const cluster = await startCluster(hub);
  atEnd(cluster.close);
  const status = { addresses: [{ type: "InternalIP", address: hub.address }] };
  await cluster.call("POST", "/api/v1/nodes", { metadata: { name: NODE }, status });
  const launch = (name: string, flags: string[]) =>
    hub.start([KUBERNETES.path(name), `--kubeconfig=${cluster.adminKubeconfig}`, ...flags]);
  const daemons = {
    "kube-controller-manager": launch("kube-controller-manager", [
      `--controllers=${CONTROLLERS}`,
      `--root-ca-file=${cluster.caFile}`,
      "--leader-elect=false",
      "--secure-port=0",
    ]),
    "kube-proxy": launch("kube-proxy", [
      "--proxy-mode=nftables",
      `--hostname-override=${NODE}`,
      // A reply would otherwise cross the bridge without coming back through the node.
      "--masquerade-all",
      // With these it sets nothing that the namespace shares with the machine.
      "--conntrack-max-per-core=0",
      "--oom-score-adj=0",
    ]),
  };
  let services: any[] = [];
  const nameOf = ({ metadata }: any) => `${metadata.name}.${metadata.namespace}.svc.cluster.local`;
  await serveDns(cluster, hub, (name) => services.find((each) => nameOf(each) === name)?.spec.clusterIP);

  /** By uid, every Pod that has run here. */
  const pods = new Map<string, RunningPod>();
  const reported = new Map<string, object>();
  async function sync(pod: any) {
    const { name, namespace, uid, deletionTimestamp, deletionGracePeriodSeconds } = pod.metadata;
    const path = `/api/v1/namespaces/${namespace}/pods/${name}`;
    if (!pod.spec.nodeName)
      return cluster.call("POST", `${path}/binding`, { metadata: { name }, target: { name: NODE } });
    if (!pods.has(uid)) {
      const search = `search ${namespace}.svc.cluster.local svc.cluster.local cluster.local`;
      const host = await network.addHost(name, {
        resolvConf: `nameserver ${DNS_ADDRESS}\n${search}\noptions ndots:5\n`,
      });
      await host.sh(`ip route add default via ${hub.address}`);
      pods.set(uid, runPod(cluster, hub, host, pod));
    }
    const running = pods.get(uid)!;
    if (deletionTimestamp) void running.stop(deletionGracePeriodSeconds);
    const [now, isOver] = [running.status(), running.isOver()];
    if (!isDeepStrictEqual(now, reported.get(uid)))
      await cluster.call("PATCH", `${path}/status`, { status: now }, "application/merge-patch+json");
    reported.set(uid, now);
    if (isOver) await running.close();
    if (isOver && deletionTimestamp) await cluster.call("DELETE", `${path}?gracePeriodSeconds=0`);
  }

  const faults = new Set<string>();
  const closed = new AbortController();
  async function syncAll() {
    services = (await cluster.call("GET", "/api/v1/services")).items;
    for (const pod of (await cluster.call("GET", "/api/v1/pods")).items) await sync(pod);
  }
  const loop = (async () => {
    for (; !closed.signal.aborted; await sleep(200)) await syncAll().catch((error) => faults.add(String(error)));
  })();
  atEnd(async () => {
    closed.abort();
    await loop;
  });

  return {
    cluster,
    hub,
    /** Those that have run here, or still do, whose names start so. */
    pods: (prefix = "") => [...pods.values()].filter(({ metadata }) => metadata.name.startsWith(prefix)),
    /** For a test that has failed. */
    report: () =>
      [
        ["the node", [...faults].join("\n")],
        ...Object.entries(daemons).map(([name, { log }]) => [name, log()]),
        ...[...pods.values()].flatMap(({ metadata: { name }, events, probeFailures, logs }) => [
          [name, [...events, ...probeFailures].join("\n")],
          ...logs().map(([container, log]) => [`${name}/${container}`, log]),
        ]),
      ]
        .map(([name, log]) => `--- ${name}\n${log.slice(-3000)}`)
        .join("\n"),
  };
}

export type Node = Awaited<ReturnType<typeof startNode>>;
