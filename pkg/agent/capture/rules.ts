// The nftables table and the routes that send a network namespace's traffic through its proxy. They name no service,
// so they never change. Only numbers and parsed addresses reach them, never a user's text.
import { addressNumber, addressText, familyOf, type Cidr, type Family } from "../../model/addresses.ts";
import {
  CAPTURE_PORTS,
  INBOUND_SOURCES,
  INBOUND_UDP_PREFIXES,
  OUTBOUND_UDP,
  VIRTUAL_IPS,
} from "../../model/capture.ts";

/** From the first to the last, both included. */
export type Range = readonly [first: number, last: number];

export interface UidExclusion {
  readonly protocol?: "tcp" | "udp" | undefined;
  /** Empty for every port. */
  readonly ports: readonly Range[];
  readonly uids: readonly Range[];
}

export interface CaptureSettings {
  readonly proxyUid: number;
  readonly redirectInboundPort: number;
  readonly redirectOutboundPort: number;
  /** With 0, DNS is not redirected to the agent. */
  readonly redirectDnsPort: number;
  readonly ipFamilyMode: "dualstack" | "ipv4";
  readonly excludeInboundPorts: readonly Range[];
  readonly excludeOutboundPorts: readonly Range[];
  readonly excludeInboundIps: readonly Cidr[];
  readonly excludeOutboundIps: readonly Cidr[];
  readonly excludeOutboundPortsForUids: readonly UidExclusion[];
}

const TABLE = "table inet meshloom";
export const VIPS = `${VIRTUAL_IPS.address}/${VIRTUAL_IPS.bits}`;
const TCP_OR_UDP = "meta l4proto { tcp, udp }";

/** Local routes, which let a namespace with no default route dial a virtual IP, and Envoy use its special addresses. */
export const LOCAL_ROUTES: Record<Family, readonly string[]> = {
  IPv4: [`${VIPS} dev lo src 127.0.0.1`],
  IPv6: [`${INBOUND_SOURCES.IPv6}/128 dev lo`, `${INBOUND_UDP_PREFIXES.IPv6}/112 dev lo`],
};

/** Declaring the table first lets this succeed when there is none. */
export const DELETE_TABLE = `${TABLE}\ndelete ${TABLE}\n`;

const setOf = (ranges: readonly Range[]) =>
  `{ ${ranges.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(", ")} }`;

const forPorts = (ports: readonly Range[], verdict: string) =>
  ports.length > 0 ? [`${TCP_OR_UDP} th dport ${setOf(ports)} ${verdict}`] : [];

const forAddresses = (field: "saddr" | "daddr", blocks: readonly Cidr[], verdict: string) =>
  blocks.map(
    ({ address, bits }) => `${familyOf(address) === "IPv4" ? "ip" : "ip6"} ${field} ${address}/${bits} ${verdict}`,
  );

const forUids = ({ protocol, ports, uids }: UidExclusion) =>
  `meta skuid ${setOf(uids)} ${protocol ? `meta l4proto ${protocol}` : TCP_OR_UDP}${ports.length > 0 ? ` th dport ${setOf(ports)}` : ""} return`;

const prefixOf = (family: Family) => `0x${addressNumber(INBOUND_UDP_PREFIXES[family]).toString(16)}`;

function inboundRules(settings: CaptureSettings): string[] {
  return [
    "fib daddr type != local return",
    ...forPorts(settings.excludeInboundPorts, "return"),
    ...forAddresses("saddr", settings.excludeInboundIps, "return"),
    `meta l4proto tcp redirect to :${settings.redirectInboundPort}`,
    // Each reads the bytes that end with the destination port, as many as an address has.
    `meta nfproto ipv4 meta l4proto udp dnat ip to @th,0,32 & 0xffff | ${prefixOf("IPv4")} : ${CAPTURE_PORTS.inbound}`,
    `meta nfproto ipv6 meta l4proto udp dnat ip6 to @nh,224,128 & 0xffff | ${prefixOf("IPv6")} : ${CAPTURE_PORTS.inbound}`,
  ];
}

function outboundRules(settings: CaptureSettings): string[] {
  const toProxy = `meta l4proto tcp redirect to :${settings.redirectOutboundPort}`;
  return [
    `meta skuid ${settings.proxyUid} goto from_proxy`,
    ...settings.excludeOutboundPortsForUids.map(forUids),
    // A virtual IP exists only in the proxy, so no port or address exclusion applies to it.
    `ip daddr ${VIPS} ${toProxy}`,
    `ip daddr ${VIPS} meta l4proto udp goto udp_to_virtual_ip`,
    ...(settings.ipFamilyMode === "ipv4" ? ["meta nfproto ipv6 return"] : []),
    ...forPorts(settings.excludeOutboundPorts, "return"),
    ...forAddresses("daddr", settings.excludeOutboundIps, "return"),
    ...(settings.redirectDnsPort ? [`${TCP_OR_UDP} th dport 53 redirect to :${settings.redirectDnsPort}`] : []),
    "fib daddr type local return",
    toProxy,
  ];
}

/** A workload's call to its own service may pick its own endpoint, and must then pass the inbound listener as well.
 * What the proxy or its agent sends from a loopback address is meant for the workload itself. */
function fromProxyRules(settings: CaptureSettings): string[] {
  return [
    "ip saddr 127.0.0.0/8 accept",
    `ip6 saddr { ::1, ${INBOUND_SOURCES.IPv6} } accept`,
    `ip daddr { 127.0.0.0/8, ${VIPS} } accept`,
    "ip6 daddr ::1 accept",
    ...forPorts(settings.excludeInboundPorts, "accept"),
    `fib daddr type local meta l4proto tcp redirect to :${settings.redirectInboundPort}`,
  ];
}

/** nftables can XOR a field only with a constant, so there is a rule for each range of ports. */
function udpToVirtualIpRules(): string[] {
  const { keep, flip, shift } = OUTBOUND_UDP;
  return Array.from({ length: 65_536 / (keep + 1) }, (_, index) => {
    const first = index * (keep + 1);
    const mask = addressText(BigInt(first << shift), "IPv4");
    return `udp dport ${first}-${first + keep} dnat ip to ip daddr ^ ${mask} : udp dport & ${keep} ^ ${flip}`;
  });
}

/** What the redirections leave over is refused here: other protocols, broadcasts, and calls straight to a capture port. */
function guardRules(settings: CaptureSettings): string[] {
  const { redirectInboundPort: inbound, redirectOutboundPort: outbound } = settings;
  return [
    "ct state established,related accept",
    "meta l4proto { icmp, icmpv6, igmp } accept",
    `ct status dnat tcp dport { ${inbound}, ${outbound} } accept`,
    `ct status dnat udp dport ${CAPTURE_PORTS.inbound} accept`,
    `ct status dnat meta l4proto udp ip daddr ${VIPS} accept`,
    `ct state new tcp dport { ${inbound}, ${outbound} } reject with tcp reset`,
    `ip daddr ${VIPS} reject`,
    "iif lo accept",
    ...forPorts(settings.excludeInboundPorts, "accept"),
    ...forAddresses("saddr", settings.excludeInboundIps, "accept"),
    "drop",
  ];
}

function chain(name: string, hook: string | undefined, rules: readonly string[]): string {
  const lines = hook ? [`type ${hook};`, ...rules] : rules;
  return `  chain ${name} {\n${lines.map((line) => `    ${line}\n`).join("")}  }\n`;
}

/** A script for `nft -f`, which replaces the table in one transaction. */
export function captureTable(settings: CaptureSettings): string {
  const chains = [
    // A neighbour that routed these addresses here would be handed to an outbound listener, or to a loopback-only port.
    chain("spoofed", "filter hook prerouting priority raw", [
      `iif != lo ip daddr { 127.0.0.0/8, ${VIPS} } drop`,
      `iif != lo ip6 daddr { ${INBOUND_SOURCES.IPv6}, ${INBOUND_UDP_PREFIXES.IPv6}/112 } drop`,
    ]),
    // Otherwise a query from a port that the agent has just used would count as the agent's, and escape capture.
    chain("dns_zone", "filter hook output priority raw", [
      `meta skuid ${settings.proxyUid} udp dport 53 ct original zone set 1`,
    ]),
    // These two go just ahead of other tables' address translation.
    chain("inbound", "nat hook prerouting priority -101", inboundRules(settings)),
    chain("outbound", "nat hook output priority -101", outboundRules(settings)),
    chain("from_proxy", undefined, fromProxyRules(settings)),
    chain("udp_to_virtual_ip", undefined, udpToVirtualIpRules()),
    // A segment that conntrack calls invalid is not translated, and its real destination would answer with a reset.
    chain("invalid", "filter hook output priority filter", ["meta l4proto tcp ct state invalid drop"]),
    chain("guard", "filter hook input priority filter", guardRules(settings)),
  ];
  return `${DELETE_TABLE}${TABLE} {\n${chains.join("")}}\n`;
}
