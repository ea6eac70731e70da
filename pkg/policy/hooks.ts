// What a plugin's hooks are given. Hooks are synchronous and pure, and edit a fresh draft in place.
import type { MeshContext } from "../context/mesh-context.ts";
import type { Destination, Endpoint, Inbound, ZonalAffinity } from "../context/types.ts";
import type {
  Cluster,
  ClusterLoadAssignment,
  Listener,
  Message,
  Route,
  RouteConfiguration,
  VirtualHost,
} from "../envoy/types.ts";
import type { Labels } from "../model/fields.ts";
import type { SecretRef } from "../model/secret-ref.ts";

/** The policy, and the entry within it, that a piece of configuration came from. */
export interface Origin {
  readonly kind: string;
  readonly name: string;
  readonly labels: Labels;
  /** Kuma's identifier for the policy. */
  readonly kri: string;
  /** The entry's position in `to`, `from` or `rules`. */
  readonly index: number;
}

export interface Entry<Conf> {
  readonly conf: Conf;
  /** Nothing, for the plugin's defaults. */
  readonly origin: Origin | undefined;
}

/** Which callers an inbound entry is for. With no field set, it is for all. */
export interface CallerMatch {
  readonly spiffeID?: { readonly type: "Exact" | "Prefix"; readonly value: string } | undefined;
  readonly sni?: { readonly type: "Exact"; readonly value: string } | undefined;
  /** From a `from` entry: the caller has all these tags. */
  readonly tags?: Labels | undefined;
}

export interface InboundEntry<Conf> extends Entry<Conf> {
  readonly match: CallerMatch;
  readonly list: "from" | "rules";
}

/** What a plugin's `caller` function may know of the proxy's workload. */
export interface Workload {
  readonly mesh: string;
  readonly name: string;
  readonly labels: Labels;
  /** Each tag of its inbounds or gateway, with all its values. */
  readonly tags: Readonly<Record<string, readonly string[]>>;
  /**
   * Only the tags and labels that the mesh's policies of this kind ask about, in a `from` entry or through
   * `outbound.callerTags`. Returning these, not all `tags`, lets proxies that differ in others share their configuration.
   */
  readonly namedTags: Readonly<Record<string, readonly string[]>>;
  readonly zone: string | undefined;
  /** The log files that the proxy has rejected its configuration over, since it connected. */
  readonly unwritableFiles?: readonly string[] | undefined;
}

/** What a proxy's bootstrap says of its machine. It is the proxy's own word, so use it for nothing but that proxy. */
export interface ProxyMetadata {
  /** The folder in which its agent and it keep Unix sockets. Without an agent there is none. */
  readonly workdir?: string | undefined;
  /** Where it can reach its own admin interface. */
  readonly admin?: { readonly address: string; readonly port: number } | undefined;
  /** The files with which to serve metrics over TLS. */
  readonly metricsTls?: { readonly certPath: string; readonly keyPath: string } | undefined;
}

/** One proxy, as `ownResources` sees it. */
export interface Sidecar extends Pick<Workload, "mesh" | "name" | "labels" | "tags" | "zone"> {
  readonly address: string;
  /** The TCP ports that the proxy or its workload may already listen on there. */
  readonly ports: readonly number[];
  readonly isGateway: boolean;
  /** Nothing in a preview, such as `render`, where no proxy is connected. */
  readonly metadata: ProxyMetadata | undefined;
}

export interface HookContext<Conf, Caller> {
  /** The merged configuration. It is frozen and shared, so clone any object of it that you put in a draft. */
  readonly conf: Conf;
  /** What the plugin's `caller` function returned. */
  readonly caller: Caller;
  /** Reads are recorded: the hook runs again when, and only when, something that it read changes. */
  readonly mesh: MeshContext;
  /**
   * Has the host build the destination's cluster, with every plugin's hooks, and returns its name. Call it for any filter
   * that names a cluster: a proxy is sent one only while it is used, and the host can see that only in filters it knows.
   */
  readonly useCluster: (destination: Destination) => string;
  /** Adds a cluster of the plugin's own, such as a collector's. Returns its name. */
  readonly addCluster: (cluster: Cluster) => string;
  /** Has the Secret sent to the proxy over SDS, as a generic secret. Returns what goes in a field that asks for one. */
  readonly useSecret: (secret: SecretRef) => Message<"envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig">;
  /**
   * For a field that cannot use SDS. Returns a placeholder, which must go in the field unchanged, and in whose place only
   * the proxy gets the data. Editing the Secret then drains a listener, unless the hook also calls `discoverFilter`.
   */
  readonly useSecretData: (secret: SecretRef) => Message<"envoy.config.core.v3.DataSource">;
  /**
   * In a hook that is given a listener: has the filters of this name sent apart from it (ECDS), so that a change of
   * their configuration drains nothing. Later hooks and `testMesh` still find them whole, but Envoy knows each as
   * `<name>~<hash>~<listener>`, so a route's `typedPerFilterConfig` may not name one.
   *
   * A network filter's change reaches only new connections, so one that a guard edits stays in the listener. So does the
   * HTTP connection manager, and every filter of a proxyless gRPC client.
   *
   * If Envoy rejects a configuration, the filter keeps the one that it has, or with none answers 500 or closes the
   * connection. A guard's HTTP filter answers 403 instead, as it does on the open connections of a closed listener.
   */
  readonly discoverFilter: (name: string) => void;
  /** Reports that some of the configuration has no effect here, or is `risky`. Give the problem, then the fix. */
  readonly warn: (message: string, code?: "no-effect" | "risky") => void;
}

export interface OutboundContext<Conf, Caller> extends HookContext<Conf, Caller> {
  readonly destination: Destination;
}

export interface InboundContext<Conf, Caller, Written = Conf> extends HookContext<Conf, Caller> {
  readonly inbound: Inbound;
  /** Every entry, unmerged: exact SPIFFE IDs, prefixes, SNIs and then the rest, each weakest first. `conf` merges those for all callers. */
  readonly entries: readonly InboundEntry<Written>[];
}

export type Hook<Draft, Context> = (draft: Draft, context: Context) => void;

/** These run for each destination that some policy of the kind, or its defaults, applies to. */
export interface OutboundHooks<Conf, Caller> {
  cluster?: Hook<Cluster, OutboundContext<Conf, Caller>>;
  /** Decides the destination's zonal affinity in place of its `trafficDistribution`, unless it returns nothing. */
  zonalAffinity?: (context: OutboundContext<Conf, Caller>) => ZonalAffinity | undefined;
  /** Only ready endpoints are in the assignment. `endpointOf` gives the mesh's record of one. */
  endpoints?: Hook<
    ClusterLoadAssignment,
    OutboundContext<Conf, Caller> & {
      readonly endpointOf: (endpoint: Message<"envoy.config.endpoint.v3.LbEndpoint">) => Endpoint | undefined;
    }
  >;
  /** `routeConfs` holds what is aimed at route policies, by `<kind>/<name>` of a route's `origin`. */
  listener?: Hook<Listener, OutboundContext<Conf, Caller> & { readonly routeConfs: ReadonlyMap<string, Conf> }>;
  /** The hooks also run where only routes have configuration, with the merge of no entries. */
  seesRoutes?: boolean;
  /** For HTTP services. It starts with one route, to the destination. `attribute` records which policy a route came from. */
  virtualHost?: Hook<
    VirtualHost,
    OutboundContext<Conf, Caller> & { readonly attribute: (route: Route, origin: Origin) => void }
  >;
  /**
   * For each route, after every `virtualHost` hook. `conf` includes what is aimed at the policy that the route came from.
   * If it fails on up to 20 routes, only those go without it.
   */
  route?: Hook<Route, OutboundContext<Conf, Caller> & { readonly origin: Origin | undefined }>;
}

export interface InboundHooks<Conf, Caller, Written = Conf> {
  cluster?: Hook<Cluster, InboundContext<Conf, Caller, Written>>;
  listener?: Hook<Listener, InboundContext<Conf, Caller, Written>>;
  virtualHost?: Hook<VirtualHost, InboundContext<Conf, Caller, Written>>;
  route?: Hook<Route, InboundContext<Conf, Caller, Written>>;
}

/** A resource that every other hook is done with. */
export type Finished = {
  readonly direction: "inbound" | "outbound" | undefined;
  /** For a listener, the tags of its inbound or of its destination. For routes, only `kuma.io/service`. */
  readonly tags: Labels | undefined;
} & (
  | { readonly type: "cluster"; readonly value: Cluster }
  | { readonly type: "endpoints"; readonly value: ClusterLoadAssignment }
  | { readonly type: "listener"; readonly value: Listener }
  | { readonly type: "routes"; readonly value: RouteConfiguration }
);

/** A value of Envoy's runtime. The last form is a fraction, such as the share of requests that a feature is on for. */
export type RuntimeValue =
  | string
  | number
  | boolean
  | { readonly numerator: number; readonly denominator: "HUNDRED" | "TEN_THOUSAND" | "MILLION" };

/** These run for each proxy that a policy with a top-level `default` selects. */
export interface ProxyHooks<Conf, Caller> {
  /** Resources to add to the proxy. One replaces any of the same name. Where plugins set one runtime key, the last wins. */
  resources?: (context: HookContext<Conf, Caller>) => {
    clusters?: Cluster[];
    listeners?: Listener[];
    runtime?: Record<string, RuntimeValue | undefined>;
  };
  /** Like `resources`, but it sees the proxy and runs for each one. The proxy's other resources stay shared. */
  ownResources?: (context: HookContext<Conf, Caller> & { readonly sidecar: Sidecar }) => {
    clusters?: Cluster[];
    listeners?: Listener[];
  };
  /**
   * On a transparent proxy, for the listener of each IP family that takes the outbound connections that are for no
   * service. `cluster` leads to the address that was dialled, and the listener has a default chain to it if the Mesh allows.
   */
  passthrough?: Hook<
    Listener,
    HookContext<Conf, Caller> & { readonly cluster: string; readonly addListener: (listener: Listener) => void }
  >;
  /** The types of resource that `finish` is for, if not all. The others stay shared with proxies that lack the policy. */
  finishes?: readonly Finished["type"][];
  /** Runs last, over each of the proxy's resources. `remove` leaves the resource out. */
  finish?: Hook<Finished, HookContext<Conf, Caller> & { readonly remove: () => void }>;
}
