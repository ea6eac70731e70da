// Filter chains for matches. They are chosen by an ordered list of predicates, in which matches may overlap freely.
// Envoy's `filter_chain_match` would reject two that overlap, and lets a more specific one hide another.
import { typed, type Any, type Listener, type MatcherPredicate, type Message } from "../../policy/index.ts";
import type { Match } from "./conf.ts";

type Filter = Message<"envoy.config.listener.v3.Filter">;
type Input = "DestinationIPInput" | "DestinationPortInput" | "ServerNameInput" | "TransportProtocolInput";

export interface Rule {
  /** Rules of one name share a chain. When a name goes, its connections are drained and no others are. */
  readonly name: string;
  readonly when: readonly MatcherPredicate[];
  readonly filter: Filter;
}

const extension = (name: string, typedConfig: Any) => ({ name, typedConfig });
const input = (name: Input) => extension(name, typed(`envoy.extensions.matching.common_inputs.network.v3.${name}`, {}));

const is = (name: Input, valueMatch: Message<"xds.type.matcher.v3.StringMatcher">): MatcherPredicate => ({
  singlePredicate: { input: input(name), valueMatch },
});

export const IS_TLS = is("TransportProtocolInput", { exact: "tls" });

/** The address and the port that were dialled. A domain may be at any address. */
export function dialled({ type, value, port }: Match): MatcherPredicate[] {
  const cidrRanges = (type === "Domain" ? ["0.0.0.0/0", "::/0"] : [value]).map((block) => {
    const [addressPrefix = "", bits = addressPrefix.includes(":") ? 128 : 32] = block.split("/");
    return { addressPrefix, prefixLen: Number(bits) };
  });
  const ip = typed("envoy.extensions.matching.input_matchers.ip.v3.Ip", { cidrRanges, statPrefix: "passthrough" });
  return [
    ...(port === undefined ? [] : [is("DestinationPortInput", { exact: String(port) })]),
    { singlePredicate: { input: input("DestinationIPInput"), customMatch: extension("ip", ip) } },
  ];
}

export function serverName({ type, value }: Match): MatcherPredicate[] {
  if (type !== "Domain" || value === "*") return [];
  const name = value.startsWith("*") ? { suffix: value.slice(1) } : { exact: value };
  return [is("ServerNameInput", { ...name, ignoreCase: true })];
}

export const tcpFilter = (cluster: string): Filter =>
  extension(
    "envoy.filters.network.tcp_proxy",
    typed("envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy", { statPrefix: "passthrough", cluster }),
  );

/** It takes HTTP/1.1, HTTP/2 and gRPC alike, and judges each request by its host. */
export function httpFilter(cluster: string, domains: readonly string[]): Filter {
  const [match, body] = [{ prefix: "/" }, { inlineString: "No MeshPassthrough allows this host.\n" }];
  const allowed = {
    name: "allowed",
    domains: [...domains],
    routes: [{ match, route: { cluster, timeout: "0s" as const } }],
  };
  const others = { name: "others", domains: ["*"], routes: [{ match, directResponse: { status: 503, body } }] };
  const router = typed("envoy.extensions.filters.http.router.v3.Router", { suppressEnvoyHeaders: true });
  return extension(
    "envoy.filters.network.http_connection_manager",
    typed("envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager", {
      statPrefix: "passthrough",
      routeConfig: {
        ignorePortInHostMatching: true,
        validateClusters: false,
        virtualHosts: domains.includes("*") ? [allowed] : [allowed, others],
      },
      httpFilters: [extension("envoy.filters.http.router", router)],
      upgradeConfigs: [{ upgradeType: "websocket" }],
      httpProtocolOptions: { acceptHttp10: true },
      serverHeaderTransformation: "PASS_THROUGH",
      streamIdleTimeout: "0s",
    }),
  );
}

/** The first rule that fits takes a connection, and one that none fits is closed. There must be at least one. */
export function chainsFor(rules: readonly Rule[]): Pick<Listener, "filterChains" | "filterChainMatcher"> {
  const filters = new Map(rules.map(({ name, filter }) => [name, filter]));
  const matchers = rules.map(({ name, when }) => ({
    predicate: when.length === 1 ? when[0] : { andMatcher: { predicate: [...when] } },
    onMatch: { action: extension(name, { "@type": "type.googleapis.com/google.protobuf.StringValue", value: name }) },
  }));
  return {
    filterChains: Array.from(filters, ([name, filter]) => ({ name, filters: [filter] })),
    filterChainMatcher: { matcherList: { matchers } },
  };
}
