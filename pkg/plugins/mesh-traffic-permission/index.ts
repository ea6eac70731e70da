import { admitByRules, definePolicy, field, httpManagers, typed, z } from "../../policy/index.ts";
import { decisions, rbacRules } from "./decisions.ts";

const HTTP_FILTER = "envoy.filters.http.rbac";
const callers = z
  .array(
    field.callerMatch.refine(
      ({ spiffeID, sni }) => spiffeID ?? sni,
      "matches nothing in particular; add spiffeID or sni",
    ),
  )
  .optional();

export default definePolicy({
  kind: "MeshTrafficPermission",
  shortName: "mtp",
  guardsTraffic: true,
  conf: z
    .object({
      action: z.enum(["Allow", "Deny", "AllowWithShadowDeny"]).optional(),
      allow: callers,
      deny: callers,
      allowWithShadowDeny: callers,
    })
    .refine(
      (conf) => Object.keys(conf).length > 0,
      "decides nothing; add action under from, or allow or deny under rules",
    ),
  inbound: {
    matchesCallers: true,
    everyMutualTls: true,

    listener(listener, { inbound, entries, mesh, warn }) {
      if (inbound.tls === "off")
        return warn(
          "cannot be enforced on a port without mutual TLS, where every caller gets in; turn on mtls in the Mesh, or add a MeshIdentity",
        );
      // In permissive mode there is also a plaintext chain, whose callers have no identity to judge.
      for (const chain of [...(listener.filterChains ?? []), listener.defaultFilterChain]) {
        if (!chain?.transportSocket) continue;
        const [manager] = httpManagers({ filterChains: [chain] });
        // The HTTP filter denies all by itself. Its rules come with the routes, so that editing them drains nothing.
        if (manager)
          manager.httpFilters?.unshift({
            name: HTTP_FILTER,
            typedConfig: typed("envoy.extensions.filters.http.rbac.v3.RBAC", rbacRules([])),
          });
        else {
          const typedConfig = typed("envoy.extensions.filters.network.rbac.v3.RBAC", {
            statPrefix: `${listener.name}.`,
            ...rbacRules(entries),
          });
          chain.filters?.unshift({ name: "envoy.filters.network.rbac", typedConfig });
        }
      }
      // The network filter waits for the caller's first bytes, and until then lets it hear a server that speaks first.
      if (httpManagers(listener).length === 0) admitByRules(listener, decisions(entries), mesh);
    },

    virtualHost(host, { inbound, entries }) {
      if (inbound.tls === "off") return;
      const rules = typed("envoy.extensions.filters.http.rbac.v3.RBACPerRoute", { rbac: rbacRules(entries) });
      host.typedPerFilterConfig = { ...host.typedPerFilterConfig, [HTTP_FILTER]: rules };
    },
  },
});
