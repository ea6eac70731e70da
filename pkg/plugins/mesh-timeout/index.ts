import {
  definePolicy,
  field,
  httpManagers,
  httpOptions,
  tcpProxies,
  z,
  type Cluster,
  type Listener,
  type Route,
} from "../../policy/index.ts";

const { duration } = field;

const conf = z.object({
  connectionTimeout: field.positiveDuration.optional(),
  idleTimeout: duration.optional(),
  http: field
    .httpOnly(
      z.object({
        requestTimeout: duration.optional(),
        streamIdleTimeout: duration.optional(),
        maxStreamDuration: duration.optional(),
        maxConnectionDuration: duration.optional(),
        requestHeadersTimeout: duration.optional(),
      }),
    )
    .optional(),
});

type Context = { conf: z.output<typeof conf> };

/** For these, Envoy takes zero to mean "at once" where Kuma means "never". */
const unlessZero = <T extends string>(value: T | undefined) => (value === "0s" ? undefined : value);

const hooks = {
  cluster(cluster: Cluster, { conf: { connectionTimeout, idleTimeout, http } }: Context) {
    cluster.connectTimeout = connectionTimeout ?? cluster.connectTimeout;
    const options = httpOptions(cluster);
    if (!options) return;
    Object.assign((options.commonHttpProtocolOptions ??= {}), {
      idleTimeout,
      maxStreamDuration: unlessZero(http?.maxStreamDuration),
      maxConnectionDuration: unlessZero(http?.maxConnectionDuration),
    });
  },

  listener(listener: Listener, { conf: { idleTimeout, http } }: Context) {
    for (const proxy of tcpProxies(listener)) proxy.idleTimeout = idleTimeout;
    for (const manager of httpManagers(listener)) {
      manager.streamIdleTimeout = http?.streamIdleTimeout;
      manager.requestHeadersTimeout = http?.requestHeadersTimeout;
      (manager.commonHttpProtocolOptions ??= {}).idleTimeout = idleTimeout;
    }
  },

  route({ route }: Route, { conf: { http } }: Context) {
    if (!route) return;
    route.timeout = http?.requestTimeout ?? route.timeout;
    route.idleTimeout = http?.streamIdleTimeout;
    if (http?.maxStreamDuration) route.maxStreamDuration = { maxStreamDuration: http.maxStreamDuration };
  },
};

export default definePolicy({
  kind: "MeshTimeout",
  shortName: "mt",
  conf,
  outbound: {
    defaults: { connectionTimeout: "5s", idleTimeout: "1h", http: { requestTimeout: "15s", streamIdleTimeout: "30m" } },
    beyondRoutes: ({ http, ...rest }) => ({ ...rest, http: { ...http, requestTimeout: undefined } }),
    ...hooks,
  },
  inbound: {
    defaults: { connectionTimeout: "10s", idleTimeout: "2h", http: { requestTimeout: "0s", streamIdleTimeout: "1h" } },
    ...hooks,
  },
});
