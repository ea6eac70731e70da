import { definePolicy, field, splitRoutes, tcpProxies, weightedClusters, z } from "../../policy/index.ts";

const schema = z.object({
  rules: z.array(z.object({ default: z.object({ backendRefs: z.array(field.backendRef).min(1) }) })).max(1),
});

/** It has no hosts, so a connection sent to it is closed. */
const NO_BACKEND = { name: "meshloom:no-backend", type: "STATIC", connectTimeout: "1s" } as const;

export default definePolicy({
  kind: "MeshTCPRoute",
  shortName: "mtcpr",
  conf: schema,
  after: ["MeshHTTPRoute"],
  outbound: {
    inline: true,

    merge(entries) {
      const strongest = entries.findLast(({ conf }) => conf.rules.length > 0);
      return { default: strongest?.conf.rules[0]?.default, origin: strongest?.origin };
    },

    listener(listener, context) {
      const { default: rule, origin } = context.conf;
      if (!rule) return;
      context.discoverFilter("envoy.filters.network.tcp_proxy");
      for (const proxy of tcpProxies(listener)) {
        const { clusters, missing } = weightedClusters(rule.backendRefs, origin, context);
        if (missing > 0 || clusters.length === 0)
          clusters.push({ name: context.addCluster(NO_BACKEND), weight: missing || 1 });
        proxy.cluster = clusters.length === 1 ? clusters[0]?.name : undefined;
        proxy.weightedClusters = clusters.length > 1 ? { clusters } : undefined;
      }
    },

    // An HTTP service keeps its HTTP policies, and is split by request.
    virtualHost(host, context) {
      const { default: rule, origin } = context.conf;
      const [first] = host.routes ?? [];
      if (!rule || !first) return;
      // Only the host's own route has no name.
      if (first.name === undefined) {
        host.routes = splitRoutes(first, rule.backendRefs, origin, context);
        if (origin) for (const route of host.routes) context.attribute(route, origin);
      } else
        context.warn(
          `has no effect on ${context.destination.name}, where a MeshHTTPRoute takes precedence; remove one of them`,
        );
    },
  },
});
