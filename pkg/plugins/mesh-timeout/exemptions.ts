// Lifts a default request timeout from single requests: gRPC calls on a port that serves other HTTP too,
// and requests that reach an inbound from a proxy, whose own timeout the user may have raised.
import { addHttpFilter, httpManagers, typed, type Listener, type Route } from "../../policy/index.ts";

const FILTER = "meshloom.timeout_exemption";
const PROXIED = "x-meshloom-proxied";
const IS_EXEMPT = `"${PROXIED}" in request.headers || request.headers["content-type"].startsWith("application/grpc")`;

/** The filter does nothing until a route configures it, so that writing a timeout drains no outbound. */
export function addExemptionFilter(listener: Listener): void {
  const typedConfig = typed("envoy.extensions.filters.http.header_mutation.v3.HeaderMutation", {});
  addHttpFilter(listener, { name: FILTER, typedConfig });
}

/** Every Envoy sends `x-forwarded-proto`. It is copied early, before this one adds it to the requests that lack it. */
export function noteProxiedRequests(listener: Listener): void {
  for (const manager of httpManagers(listener)) {
    const typedConfig = typed("envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation", {
      mutations: [{ append: { header: { key: PROXIED, value: "%REQ(x-forwarded-proto)%" } } }],
    });
    (manager.earlyHeaderMutationExtensions ??= []).push({ name: FILTER, typedConfig });
  }
}

export function exemptFromTimeout(route: Route): void {
  // The router obeys this header, but reads it before it adds a route's own, so a filter has to set it.
  const header = { key: "x-envoy-upstream-rq-timeout-ms", value: `%CEL(${IS_EXEMPT} ? "0" : "")%` };
  (route.typedPerFilterConfig ??= {})[FILTER] = typed(
    "envoy.extensions.filters.http.header_mutation.v3.HeaderMutationPerRoute",
    { mutations: { requestMutations: [{ append: { header } }, { remove: PROXIED }] } },
  );
}
