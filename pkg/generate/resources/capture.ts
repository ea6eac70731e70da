// Builders for the listeners that take captured connections, and the clusters that pass them on to where they were going.
import { HTTP_OPTIONS, socketAddress, TCP_PROXY, typed } from "../../envoy/builders.ts";
import type { Cluster, Listener, Message } from "../../envoy/types.ts";
import { familyOf, inboundUdpAddress, outboundUdpSocket, type Family } from "../../model/addresses.ts";
import { CAPTURE_PORTS, INBOUND_SOURCES, VIRTUAL_IPS } from "../../model/capture.ts";
import type { CapturePlan, Socket } from "../plan/types.ts";
import type { ResourceBuilder } from "./builder.ts";
import { clusterDraft, statPrefixOf, udpAddress } from "./drafts.ts";

type FilterChain = Message<"envoy.config.listener.v3.FilterChain">;

/** The rules send an inbound connection to its interface's address, and an outbound one to loopback. */
const ADDRESSES = { inbound: { IPv4: "0.0.0.0", IPv6: "::" }, outbound: { IPv4: "127.0.0.1", IPv6: "::1" } };

const LOOPBACK_RANGES = [
  { addressPrefix: "127.0.0.0", prefixLen: 8 },
  { addressPrefix: "::1", prefixLen: 128 },
];

/** For the proxy's calls to its own workload, which the rules would otherwise send back to it. */
export const inboundSource = (family: Family): Cluster["upstreamBindConfig"] => ({
  sourceAddress: { address: INBOUND_SOURCES[family], portValue: 0 },
  freebind: true,
});

/** Linux's IP_MTU_DISCOVER. Envoy turns it on, and then loses every answer that is larger than the network's MTU. */
const MAY_FRAGMENT = { IPv4: { level: 0, name: 10 }, IPv6: { level: 41, name: 23 } };

/** The address belongs to no interface, and has a route only once the rules are installed. */
function bindUdp(listener: Listener, { address, port }: Socket): void {
  listener.address = udpAddress(address, port);
  listener.freebind = true;
  listener.socketOptions = [{ ...MAY_FRAGMENT[familyOf(address)], intValue: 0, state: "STATE_BOUND" }];
}

/** Has an inbound's listener take what the rules redirect. It binds the inbound's port only if the workload has another. */
export function takeCaptured(listener: Listener, listen: Socket, workload: Socket): void {
  const { address } = listener;
  const isPortFree = workload.port !== listen.port;
  if (listener.udpListenerConfig) {
    bindUdp(listener, {
      address: inboundUdpAddress(familyOf(listen.address), listen.port),
      port: CAPTURE_PORTS.inbound,
    });
    if (isPortFree) listener.additionalAddresses = [{ address }];
  } else if (!isPortFree) {
    listener.bindToPort = false;
    // Envoy binds anew only when a socket option changes, so this lets the listener bind its port if capture ends.
    listener.freebind = true;
  }
}

/** Has the listener of a virtual IP take what the workload sends there. */
export function takeHandedOver(listener: Listener, { address, port }: Socket): void {
  if (listener.udpListenerConfig) bindUdp(listener, outboundUdpSocket(address, port));
  else listener.bindToPort = false;
}

/** Has an outbound's listener serve only its own machine, at an address that the machine need not have. */
export function confineTo(listener: Listener, callers: readonly string[]): void {
  const ranges = callers.map((each) => ({ addressPrefix: each, prefixLen: familyOf(each) === "IPv4" ? 32 : 128 }));
  listener.freebind = true;
  for (const chain of listener.filterChains ?? [])
    chain.filterChainMatch = { sourcePrefixRanges: structuredClone([...LOOPBACK_RANGES, ...ranges]) };
}

function passthroughClusterBuilder(name: string, { direction, family }: CapturePlan): ResourceBuilder<"clusters"> {
  const sameProtocol = { useDownstreamProtocolConfig: { httpProtocolOptions: {}, http2ProtocolOptions: {} } };
  return {
    key: `passthrough-cluster ${name}`,
    type: "clusters",
    name,
    direction,
    make: () => ({
      ...clusterDraft(name, "tcp"),
      type: "ORIGINAL_DST",
      lbPolicy: "CLUSTER_PROVIDED",
      ...(direction === "inbound"
        ? { upstreamBindConfig: inboundSource(family) }
        : { typedExtensionProtocolOptions: { [HTTP_OPTIONS]: typed(HTTP_OPTIONS, sameProtocol) } }),
    }),
  };
}

function passingChain(cluster: string): FilterChain {
  const typedConfig = typed(TCP_PROXY, { statPrefix: statPrefixOf(cluster), cluster });
  return { filters: [{ name: "envoy.filters.network.tcp_proxy", typedConfig }] };
}

/** Envoy closes a connection whose chain has no filters. */
function exceptions({ direction, closedPorts = [] }: CapturePlan, cluster: string): FilterChain[] {
  if (direction === "outbound") {
    const virtualIps = { addressPrefix: VIRTUAL_IPS.address, prefixLen: VIRTUAL_IPS.bits };
    return [{ filterChainMatch: { prefixRanges: structuredClone([virtualIps, ...LOOPBACK_RANGES]) } }];
  }
  return [
    ...closedPorts.map((destinationPort) => ({ filterChainMatch: { destinationPort } })),
    // These are the proxy's own calls to its machine's address, such as to a collector there.
    { filterChainMatch: { sourceType: "SAME_IP_OR_LOOPBACK" }, ...passingChain(cluster) },
  ];
}

export function captureListenerBuilder(plan: CapturePlan): ResourceBuilder<"listeners"> {
  const { direction, family, port, isOpen, runsHooks } = plan;
  // These are Kuma's names, which MeshProxyPatches in use refer to.
  const name = `${direction}:passthrough:${family.toLowerCase()}`;
  const cluster = passthroughClusterBuilder(name, plan);
  const closed = (): Listener => ({
    name,
    trafficDirection: direction === "inbound" ? "INBOUND" : "OUTBOUND",
    address: socketAddress(ADDRESSES[direction][family], port),
    // A namespace that has IPv6 turned off lacks the address ::1.
    freebind: true,
    useOriginalDst: true,
    filterChains: exceptions(plan, name),
  });
  return {
    key: `capture ${JSON.stringify(plan)}`,
    type: "listeners",
    name,
    direction,
    hooked: ({ proxy }) => runsHooks && proxy?.passthrough,
    make(policies, run) {
      const listener = closed();
      if (isOpen) listener.defaultFilterChain = passingChain(name);
      for (const each of policies)
        run(each, (context, addListener) =>
          each.plugin.definition.proxy?.passthrough?.(listener, { cluster: name, addListener, ...context }),
        );
      return listener;
    },
    ifGuardFails: direction === "outbound" ? closed : undefined,
    needs: () => [cluster],
  };
}
