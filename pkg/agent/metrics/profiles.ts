// Chooses which of Envoy's metrics to keep.
import { RE2JS } from "re2js";
import type { Profiles } from "../../plugins/mesh-metric/conf.ts";
import type { Family } from "./exposition.ts";

/** The metrics of Kuma's Basic profile: traffic, errors, latency and saturation, and what its dashboards draw. */
const BASIC = [
  /_rq|rq_time|bytes|cx_(length_ms|count|destroy|active|connect|total)/,
  /timeout|error|fail|reset|eject|overflow|cancelled|denied|max_duration_reached|no_(cluster|route|filter_chain)/,
  /health_check|lb_healthy_panic|circuit_breakers|^envoy_cluster_membership_(healthy|degraded|total)$/,
  /rbac|days_until_first_cert_expiring|ssl_handshake|ssl_context_update_by_sds/,
  /^(envoy_(server|control_plane|dns_filter|dns_cares)|kuma_dp_dns)/,
];

/** A sample of a cluster or listener that carries none of the mesh's traffic, under Kuma's names or ours. */
const INTERNAL = new RegExp(
  '[{,]envoy_(cluster_name|http_conn_manager_prefix|listener_address)="' +
    '(_|system_|tracing[:_]|meshloom_(otlp|zipkin|datadog|tcp_log)_|(ads_cluster|access_log_sink|kuma[:_]envoy[:_]admin|kuma[:_]metrics[:_]hijacker)")',
);

function matcher(selectors: Profiles["include"] = []): (name: string) => boolean {
  const tests = selectors.map(({ type, match }): ((name: string) => boolean) => {
    if (type === "Exact") return (name) => name === match;
    if (type === "Prefix") return (name) => name.startsWith(match);
    if (type === "Contains") return (name) => name.includes(match);
    const pattern = RE2JS.compile(match);
    return (name) => pattern.matcher(name).find();
  });
  return (name) => tests.some((test) => test(name));
}

/** The widest of the profiles applies, then `exclude`, and then `include`. */
export async function* filterFamilies(families: AsyncIterable<Family>, profiles: Profiles): AsyncGenerator<Family> {
  const listed = profiles.appendProfiles?.map(({ name }) => name) ?? [];
  const isAll = listed.includes("All");
  const isBasic = !isAll && (listed.length === 0 || listed.includes("Basic"));
  const [isExcluded, isIncluded] = [matcher(profiles.exclude), matcher(profiles.include)];
  for await (const family of families) {
    const { name } = family;
    const inProfile = isAll || (isBasic && BASIC.some((pattern) => pattern.test(name)));
    if (!(inProfile && !isExcluded(name)) && !isIncluded(name)) continue;
    if (isBasic) family.lines = family.lines.filter((line) => !INTERNAL.test(line));
    if (family.lines.length > 0) yield family;
  }
}
