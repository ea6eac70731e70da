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

/** The protocols that plugins define, each with what it is carried as. */
export type PluginProtocols = ReadonlyMap<string, Protocol>;

export const NO_PROTOCOLS: PluginProtocols = new Map();

/** What something says that it speaks. */
export interface StatedProtocol {
  readonly protocol: Protocol;
  /** Present if that is a plugin's protocol, which `protocol` carries. */
  readonly appProtocol?: string;
}

export function statedProtocol(name: string | undefined, defined = NO_PROTOCOLS): StatedProtocol {
  const lower = name?.toLowerCase() ?? "";
  const carrier = defined.get(lower);
  if (carrier) return { protocol: carrier, appProtocol: lower };
  return { protocol: PROTOCOLS.find((protocol) => protocol === lower) ?? KUBERNETES_NAMES.get(lower) ?? "unknown" };
}

export const parsedProtocol = (name: string | undefined, defined?: PluginProtocols): Protocol =>
  statedProtocol(name, defined).protocol;

/** Every name that may be written, for a message to offer. */
export const protocolNames = (defined = NO_PROTOCOLS): string[] => [...PROTOCOLS, ...defined.keys()];

export const appProtocolOf = ({ protocol, appProtocol }: StatedProtocol): string => appProtocol ?? protocol;

/** The most specific protocol that carries all of them. */
export function commonProtocol(protocols: readonly Protocol[]): Protocol {
  if (protocols.length === 0) return "unknown";
  return protocols.reduce((a, b) =>
    a === b ? a : (STACKS[a]?.find((candidate) => STACKS[b]?.includes(candidate)) ?? "unknown"),
  );
}

/** The same for what may be plugins' protocols. One of those holds only if all state it. */
export function commonStatement(stated: readonly StatedProtocol[]): Required<StatedProtocol> {
  const protocol = commonProtocol(stated.map((each) => each.protocol).toSorted());
  const [first, ...others] = new Set(stated.map(({ appProtocol }) => appProtocol));
  return { protocol, appProtocol: (others.length === 0 && first) || protocol };
}

/** As `services` and `explain` show it, with an `appProtocol` only where that says more. */
export const briefStatement = ({ protocol, appProtocol = protocol }: StatedProtocol): StatedProtocol =>
  appProtocol === protocol ? { protocol } : { protocol, appProtocol };

/** Whether HTTP routes and policies apply. */
export const isHttp = (protocol: Protocol): boolean =>
  protocol === "http" || protocol === "http2" || protocol === "grpc";

export const transportOf = (protocol: Protocol | undefined): Transport => (protocol === "udp" ? "UDP" : "TCP");
