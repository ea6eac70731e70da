// @ts-check
import { definePolicy, defineProtocol, field, tcpProxies, typed, z } from "meshloom/plugin";

export const redis = defineProtocol({ name: "redis", carriedAs: "tcp" });

/**
 * Replaces only the TCP proxy, so each chain keeps its mutual TLS and the filters that guard it.
 *
 * @param {import("meshloom/plugin").Listener} listener
 * @param {import("meshloom/plugin").HookContext<{ timeout: import("meshloom/plugin").Duration }, unknown>} context
 */
function useRedisProxy(listener, { conf, warn }) {
  for (const chain of [...(listener.filterChains ?? []), listener.defaultFilterChain ?? {}]) {
    const [proxy] = tcpProxies({ filterChains: [chain] });
    if (!proxy) continue;
    const { statPrefix, cluster } = proxy;
    if (!cluster) return warn("has no effect where a MeshTCPRoute splits the traffic; remove one of them");
    chain.filters?.splice(-1, 1, {
      name: "envoy.filters.network.redis_proxy",
      typedConfig: typed("envoy.extensions.filters.network.redis_proxy.v3.RedisProxy", {
        statPrefix,
        settings: { opTimeout: conf.timeout },
        prefixRoutes: { catchAllRoute: { cluster } },
      }),
    });
  }
}

export const meshRedis = definePolicy({
  kind: "MeshRedis",
  conf: z.object({ timeout: field.duration }),
  after: ["MeshTCPRoute"],
  outbound: {
    listener(listener, context) {
      if (context.mesh.service(context.destination)?.appProtocol === redis.name) useRedisProxy(listener, context);
    },
  },
  inbound: {
    listener(listener, context) {
      if (context.inbound.appProtocol === redis.name) useRedisProxy(listener, context);
    },
  },
});

export default [redis, meshRedis];
