export const PROTOCOLS = ["http", "http2", "grpc", "tcp", "udp", "kafka", "tls", "mysql"] as const;

/** What a service speaks. Treat everything but `http`, `http2`, `grpc` and `udp` as TCP. */
export type Protocol = (typeof PROTOCOLS)[number] | "unknown";

export type Transport = "TCP" | "UDP";

const KUBERNETES_NAMES = new Map<string, Protocol>([
  ["kubernetes.io/h2c", "http2"],
  ["kubernetes.io/ws", "http"],
  ["kubernetes.io/wss", "tls"],
]);

/** What each protocol can be carried as, from the most specific. */
const STACKS: Partial<Record<Protocol, readonly Protocol[]>> = {
  grpc: ["grpc", "http2", "tcp"],
  http2: ["http2", "tcp"],
  http: ["http", "tcp"],
  kafka: ["kafka", "tcp"],
  tls: ["tls", "tcp"],
  tcp: ["tcp"],
};

export function parsedProtocol(name: string | undefined): Protocol {
  const lower = name?.toLowerCase() ?? "";
  return PROTOCOLS.find((protocol) => protocol === lower) ?? KUBERNETES_NAMES.get(lower) ?? "unknown";
}

/** The most specific protocol that carries all of them. */
export function commonProtocol(protocols: readonly Protocol[]): Protocol {
  if (protocols.length === 0) return "unknown";
  return protocols.reduce((a, b) =>
    a === b ? a : (STACKS[a]?.find((candidate) => STACKS[b]?.includes(candidate)) ?? "unknown"),
  );
}

/** Whether HTTP routes and policies apply. */
export const isHttp = (protocol: Protocol): boolean =>
  protocol === "http" || protocol === "http2" || protocol === "grpc";

export const transportOf = (protocol: Protocol | undefined): Transport => (protocol === "udp" ? "UDP" : "TCP");
