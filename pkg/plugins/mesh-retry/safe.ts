// The retries that apply where no policy asks for any. They never send an app a second copy of a request that is not idempotent.
import { httpManagers, typed, type Listener, type Message, type Route } from "../../policy/index.ts";

type RetryPolicy = Message<"envoy.config.route.v3.RetryPolicy">;

/** RFC 9110, section 9.2.2. */
const IDEMPOTENT_METHODS = ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"];
/** After these failures, the next hop has not acted on the request. */
const UNDELIVERED_CONDITIONS = ["connect-failure", "refused-stream", "reset-before-request"];
/** A sidecar adds this to an error of its own to say that its app never got the request. */
const UNDELIVERED_HEADER = "x-meshloom-undelivered";

export function addSafeRetries(route: Route, limits: RetryPolicy): void {
  route.route!.retryPolicy = {
    retryOn: [...UNDELIVERED_CONDITIONS, "retriable-headers"].join(","),
    retriableHeaders: [{ name: UNDELIVERED_HEADER, presentMatch: true }],
    ...limits,
  };
  // A route has one policy for all methods, but the router adds this header's conditions to it, and then removes the header.
  const value = `%CEL(request.method in ${JSON.stringify(IDEMPOTENT_METHODS)} ? "gateway-error" : "")%`;
  (route.requestHeadersToAdd ??= []).push({ header: { key: "x-envoy-retry-on", value } });
}

/** Marks an inbound's own replies when it could not connect to the app, its circuit breaker was open, or the app refused the stream. */
export function markUndelivered(listener: Listener): void {
  for (const manager of httpManagers(listener)) {
    const typedConfig = typed("envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter", {
      expression: "response.code_details.contains('remote_refused_stream_reset')",
    });
    const filters = [
      { responseFlagFilter: { flags: ["UF", "UO"] } },
      { extensionFilter: { name: "envoy.access_loggers.extension_filters.cel", typedConfig } },
    ];
    ((manager.localReplyConfig ??= {}).mappers ??= []).push({
      filter: { orFilter: { filters } },
      headersToAdd: [{ header: { key: UNDELIVERED_HEADER, value: "true" } }],
    });
  }
}

/** An app that relays another service's error must not pass the mark off as its own, so no app receives it or sends it. */
export function removeMark(route: Route): void {
  (route.responseHeadersToRemove ??= []).push(UNDELIVERED_HEADER);
}

/** Whether the policy can retry a request that is not idempotent after an app has received it. */
export function canRepeatPost({ retryOn = "", retriableRequestHeaders: only = [] }: RetryPolicy): boolean {
  const harmless = [...UNDELIVERED_CONDITIONS, "envoy-ratelimited"];
  if (retryOn.split(",").every((condition) => harmless.includes(condition))) return false;
  // A request is retried if it fits any one of the matchers.
  return (
    only.length === 0 ||
    only.some(({ name, stringMatch }) => name !== ":method" || !IDEMPOTENT_METHODS.includes(stringMatch?.exact ?? ""))
  );
}
