// Health discovery (HDS): Envoy checks itself and its app, and reports the results.
import { status } from "@grpc/grpc-js";
import { socketKey } from "../../context/tables/identities.ts";
import { inboundSockets } from "../../context/tables/sidecars.ts";
import { hasFeature, NODE_KEYS } from "../../envoy/bootstrap.ts";
import { socketAddress } from "../../envoy/builders.ts";
import type { Codec } from "../../envoy/codec.ts";
import { SentNode } from "../../envoy/node.ts";
import { contentHash } from "../../envoy/resource.ts";
import type { Address, Cluster, Message, Node } from "../../envoy/types.ts";
import { captureOf, reportedCapture } from "../../generate/plan/client.ts";
import { inboundSource } from "../../generate/resources/capture.ts";
import { familyOf } from "../../model/addresses.ts";
import { AGENT_FEATURE } from "../../model/agent-protocol.ts";
import { ipAddress, port } from "../../model/fields.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { EVERY_INBOUND } from "../../model/kinds/health.ts";
import { Refusal } from "../../xds/access/gate.ts";
import { bytesField } from "../../xds/wire.ts";
import type { Reports } from "./reports.ts";

export const HDS_METHOD = "/envoy.service.health.v3.HealthDiscoveryService/StreamHealthCheck";

/** Reports come four times as often until all checks pass, since the proxy gets no traffic before, but only this many. */
const QUICK_REPORTS = 20;

interface Check {
  /** What fails with it: one inbound, or every one. */
  readonly inbound: string;
  readonly cluster: Message<"envoy.service.health.v3.ClusterHealthCheck">;
}

function check(
  inbound: string,
  address: Address,
  healthCheck: Message<"envoy.config.core.v3.HealthCheck">,
  upstreamBindConfig?: Cluster["upstreamBindConfig"],
): Check {
  // Envoy then starts a check that has changed afresh, and a late report of the old one matches nothing.
  const clusterName = `_health_${contentHash(JSON.stringify([inbound, address, healthCheck, upstreamBindConfig])).slice(0, 8)}`;
  return {
    inbound,
    cluster: {
      clusterName,
      healthChecks: [healthCheck],
      localityEndpoints: [{ endpoints: [{ address }] }],
      upstreamBindConfig,
    },
  };
}

const reachable = (address: string) => ({ "0.0.0.0": "127.0.0.1", "::": "::1" })[address] ?? address;

/** An agent says by itself when Envoy is ready. */
function adminAddress(node: Node): Address | undefined {
  const {
    [NODE_KEYS.adminSocket]: path,
    [NODE_KEYS.adminAddress]: host,
    [NODE_KEYS.adminPort]: number,
  } = node.metadata ?? {};
  if (hasFeature(node, AGENT_FEATURE)) return undefined;
  if (typeof path === "string" && path !== "") return { pipe: { path } };
  const { data } = port.safeParse(number ?? 0);
  return data === undefined ? undefined : socketAddress(reachable(ipAddress.safeParse(host).data ?? "127.0.0.1"), data);
}

export function checksOf(node: Node, dataplane: Dataplane): Check[] {
  const capture = captureOf(dataplane, reportedCapture(node));
  const checks = dataplane.spec.inbounds.flatMap((inbound) => {
    if (!inbound.probe || inbound.transport !== "TCP") return [];
    const { tcp: _, ...probe } = inbound.probe;
    const { workload = inbound, isCaptured } = inboundSockets(dataplane, inbound, capture) ?? {};
    const source = isCaptured ? inboundSource(familyOf(workload.address)) : undefined;
    // These clusters carry no traffic, and Envoy would check such a one only every minute.
    const healthCheck = { ...probe, noTrafficInterval: probe.interval, tcpHealthCheck: {} };
    return check(socketKey(inbound), socketAddress(reachable(workload.address), workload.port), healthCheck, source);
  });
  const admin = dataplane.spec.inbounds.length > 0 && adminAddress(node);
  if (!admin) return checks;
  const times = { timeout: "2s", interval: "1s", noTrafficInterval: "0.25s", noTrafficHealthyInterval: "1s" } as const;
  const thresholds = { healthyThreshold: 1, unhealthyThreshold: 2 };
  return [...checks, check(EVERY_INBOUND, admin, { ...times, ...thresholds, httpHealthCheck: { path: "/ready" } })];
}

/** Returns what takes each of the stream's messages. */
export function serveChecks(reports: Reports, codec: Codec): (bytes: Buffer) => void {
  let [checks, sent]: [Check[], string | undefined] = [[], undefined];
  let [quickReports, lastReport]: [number, Buffer | undefined] = [QUICK_REPORTS, undefined];
  let node: Node | undefined;

  function specify(): void {
    const { dataplane } = reports;
    if (!node || !dataplane) return;
    checks = checksOf(node, dataplane);
    const interval = checks.length === 0 ? "3600s" : quickReports > 0 ? "0.25s" : "1s";
    const version = [interval, ...checks.map(({ cluster }) => cluster.clusterName)].join();
    if (version === sent) return;
    [sent, lastReport] = [version, undefined];
    if (checks.length === 0) reports.report([]);
    const specifier = { interval, clusterHealthChecks: checks.map(({ cluster }) => cluster) } as const;
    reports.send(Buffer.from(codec.encode("envoy.service.health.v3.HealthCheckSpecifier", specifier).bytes));
  }

  return (bytes) => {
    // Nearly every report repeats the last.
    if (quickReports === 0 && lastReport?.equals(bytes)) return;
    if (!node) {
      const sentNode = new SentNode(codec, bytesField(bytesField(bytes, 1), 1));
      if (!sentNode.slim.id)
        throw new Refusal(status.INVALID_ARGUMENT, "the first request must carry a node with an id");
      node = sentNode.slim;
      return reports.attach(sentNode, "checks", specify);
    }
    const { endpointHealthResponse } = codec.decode(
      "envoy.service.health.v3.HealthCheckRequestOrEndpointHealthResponse",
      bytes,
    );
    const results = new Map(
      endpointHealthResponse?.clusterEndpointsHealth?.map(({ clusterName, localityEndpointsHealth: [first] = [] }) => [
        clusterName,
        first?.endpointsHealth?.[0]?.healthStatus,
      ]),
    );
    if (!checks.every(({ cluster }) => results.has(cluster.clusterName))) return;
    lastReport = Buffer.from(bytes);
    const failing = checks.flatMap(({ inbound, cluster }) =>
      results.get(cluster.clusterName) === "HEALTHY" ? [] : inbound,
    );
    reports.report(failing);
    quickReports = failing.length > 0 ? Math.max(0, quickReports - 1) : 0;
    specify();
  };
}
