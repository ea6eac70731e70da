import type { Bootstrap } from "../../envoy/types.ts";

/** Makes `envoy_rbac_denied{listener}` of an inbound's counter, on HTTP as on TCP, as Kuma's dashboards expect. */
export const STATS_CONFIG: Bootstrap["statsConfig"] = {
  statsTags: [{ tagName: "listener", regex: String.raw`^((?:http\.)?(self_inbound_dp_[^.]*)\.+)rbac\.` }],
};
