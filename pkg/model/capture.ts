// The ports and addresses on which the firewall rules of `meshloom transparent-proxy` and a proxy's listeners agree.

/** Where a proxy's traffic is redirected to. A direction with no port is not captured. */
export interface Capture {
  readonly inboundPort?: number | undefined;
  readonly outboundPort?: number | undefined;
  readonly isIpv4Only?: boolean | undefined;
}

export const DEFAULT_PROXY_UID = 5678;

export const CAPTURE_PORTS = { outbound: 15_001, inbound: 15_006, dns: 15_053 } as const;

/** Every virtual IP is in this block. */
export const VIRTUAL_IPS = { address: "240.0.0.0", bits: 6 } as const;

/** Envoy calls its workload from these, which tells the rules not to send the call back to Envoy. */
export const INBOUND_SOURCES = { IPv4: "127.0.0.6", IPv6: "::6" } as const;

// Envoy cannot learn where a redirected datagram was going, and a listener on the real port would take that port from
// the workload. So the rules move the port's number into the address, and every UDP listener binds a capture port.

/** An inbound datagram goes to the address that has its port as the last 16 bits. */
export const INBOUND_UDP_PREFIXES = { IPv4: "240.0.0.0", IPv6: "fd6d:6573:686c::" } as const;

/** An outbound datagram goes to its virtual IP, with its port shifted this far and XORed in. */
export const OUTBOUND_UDP_SHIFT = 10;
