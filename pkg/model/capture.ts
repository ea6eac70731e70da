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
// the workload. So the rules move the port's number, or part of it, into the address, and Envoy binds another port.

/** An inbound datagram goes to the capture port, at the address that has its own port as the last 16 bits. */
export const INBOUND_UDP_PREFIXES = { IPv4: "240.0.0.0", IPv6: "fd6d:6573:686c::" } as const;

/**
 * An outbound datagram keeps these bits of its port, XORed with `flip`, which gives another port above Linux's
 * ephemeral range. The port's other bits are shifted left, and XORed into the virtual IP.
 */
export const OUTBOUND_UDP = { keep: 0x0fff, flip: 0xf800, shift: 10 } as const;
