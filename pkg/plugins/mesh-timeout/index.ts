import {
  definePolicy,
  field,
  httpManagers,
  httpOptions,
  mergeConfs,
  tcpProxies,
  z,
  type Cluster,
  type Entry,
  type HookContext,
  type Listener,
  type Protocol,
  type Route,
} from "../../policy/index.ts";
import { addExemptionFilter, exemptFromTimeout, noteProxiedRequests } from "./exemptions.ts";

// Envoy counts whole milliseconds, and would take a shorter time for zero.
const timeout = field.duration.refine(
  (value) => value === "0s" || Number.parseFloat(value) >= 0.001,
  'is too short; write "1ms" or more, or "0s" for no timeout',
);

const schema = z.object({
  connectionTimeout: field.positiveDuration.optional(),
  idleTimeout: timeout.optional(),
  http: field
    .httpOnly(
      z.object({
        requestTimeout: timeout.optional(),
        streamIdleTimeout: timeout.optional(),
        maxStreamDuration: timeout.optional(),
        maxConnectionDuration: timeout.optional(),
        requestHeadersTimeout: timeout.optional(),
      }),
    )
    .optional(),
});

type Conf = z.output<typeof schema>;
type Merged = Conf & { http?: { exceptGrpc?: true | undefined } | undefined };

/** A request timeout covers the whole response, so one that no policy has written is marked as not for gRPC, which has streams. */
function merge(entries: readonly Entry<Conf>[]): Merged {
  const merged = mergeConfs(entries.map(({ conf }) => conf));
  const isWritten = entries.some(({ conf, origin }) => origin && conf.http?.requestTimeout);
  if (isWritten || !unlessZero(merged.http?.requestTimeout)) return merged;
  return { ...merged, http: { ...merged.http, exceptGrpc: true } };
}

const [IDLE, INBOUND_IDLE] = ["3600s", "7200s"] as const;

/** For these, Envoy takes zero to mean "at once" where Kuma means "never". */
const unlessZero = <T extends string>(value: T | undefined) => (value === "0s" ? undefined : value);

function configureCluster(cluster: Cluster, { conf: { connectionTimeout, idleTimeout, http } }: { conf: Conf }): void {
  cluster.connectTimeout = connectionTimeout ?? cluster.connectTimeout;
  const options = httpOptions(cluster);
  if (!options) return;
  Object.assign((options.commonHttpProtocolOptions ??= {}), {
    idleTimeout,
    maxStreamDuration: unlessZero(http?.maxStreamDuration),
    maxConnectionDuration: unlessZero(http?.maxConnectionDuration),
  });
}

function configureListener(listener: Listener, { conf, discoverFilter }: HookContext<Conf, unknown>): void {
  const { idleTimeout, http } = conf;
  for (const proxy of tcpProxies(listener)) proxy.idleTimeout = idleTimeout;
  // An extension config is one more resource to send, so a listener that has only a default stays whole.
  const isDefault = idleTimeout === IDLE || (idleTimeout === INBOUND_IDLE && listener.trafficDirection === "INBOUND");
  if (idleTimeout && !isDefault) discoverFilter("envoy.filters.network.tcp_proxy");
  for (const manager of httpManagers(listener)) {
    manager.streamIdleTimeout = http?.streamIdleTimeout;
    manager.requestHeadersTimeout = http?.requestHeadersTimeout;
    (manager.commonHttpProtocolOptions ??= {}).idleTimeout = idleTimeout;
  }
}

function configureRoute({ route }: Route, { http = {} }: Merged, protocol: Protocol): void {
  if (!route) return;
  const { requestTimeout = "0s", maxStreamDuration = "0s", exceptGrpc } = http;
  if (!exceptGrpc || protocol !== "grpc") route.timeout = http.requestTimeout ?? route.timeout;
  route.idleTimeout = http.streamIdleTimeout;
  // Envoy ignores the timeout of a route that has a maximum duration, so a written timeout that is shorter goes alone.
  const [request, stream] = [exceptGrpc ? 0 : Number.parseFloat(requestTimeout), Number.parseFloat(maxStreamDuration)];
  if (stream > 0 && (request === 0 || stream <= request)) route.maxStreamDuration = { maxStreamDuration };
}

const DEFAULTS: Conf = {
  connectionTimeout: "5s",
  idleTimeout: IDLE,
  http: { requestTimeout: "15s", streamIdleTimeout: "1800s" },
};

export default definePolicy({
  kind: "MeshTimeout",
  shortName: "mt",
  conf: schema,
  outbound: {
    defaults: DEFAULTS,
    fallback: DEFAULTS,
    merge,
    beyondRoutes: ({ http, ...rest }) => ({
      ...rest,
      http: { ...http, requestTimeout: undefined, exceptGrpc: undefined },
    }),
    cluster: configureCluster,

    listener(listener, context) {
      configureListener(listener, context);
      if (context.mesh.protocol(context.destination) === "http2") addExemptionFilter(listener);
    },

    route(route, { conf: merged, destination, mesh, origin }) {
      const protocol = mesh.protocol(destination);
      // A rule of an HTTPRoute may have a timeout of its own.
      const own = origin?.name.startsWith("HTTPRoute:") ? route.route?.timeout : undefined;
      const conf = own ? { ...merged, http: { ...merged.http, requestTimeout: own, exceptGrpc: undefined } } : merged;
      configureRoute(route, conf, protocol);
      if (conf.http?.exceptGrpc && protocol === "http2") exemptFromTimeout(route);
    },
  },
  inbound: {
    defaults: {
      connectionTimeout: "10s",
      idleTimeout: INBOUND_IDLE,
      http: { requestTimeout: "0s", streamIdleTimeout: "1h" },
    },
    fallback: DEFAULTS,
    merge,
    cluster: configureCluster,

    listener(listener, context) {
      const { conf, inbound } = context;
      configureListener(listener, context);
      if (!conf.http?.exceptGrpc || inbound.protocol === "grpc") return;
      addExemptionFilter(listener);
      noteProxiedRequests(listener);
    },

    route(route, { conf, inbound }) {
      configureRoute(route, conf, inbound.protocol);
      if (conf.http?.exceptGrpc && inbound.protocol !== "grpc") exemptFromTimeout(route);
    },
  },
});
