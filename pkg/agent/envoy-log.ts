// Turns Envoy's log into entries of the agent's.
import { unescape } from "node:querystring";
import type { Logger } from "./module.ts";

export const LOG_FLAGS = ["--log-format", "[%l] %v", "--log-format-escaped"];

const REPEAT_MS = 30_000;

/** What Envoy says each time that it fails to open a stream, which it tries every second or two. */
const RETRY = /^\w+ gRPC config stream .*?closed.*?: (\d+), (.*?)(?:\{\w+\})?$|^HdsDelegate stream/;
/** Of gRPC's statuses, those with which the control plane turns a proxy away. */
const REFUSALS = new Set(["3", "5", "6", "7", "8", "9", "16"]);
/** This follows every renewal. An Envoy that has no better token is then refused in other words. */
const STREAM_EXPIRED = "the credential has expired";

/** Returns a function to call with each line. */
export function envoyLogger(logger: Logger): (line: string) => void {
  let recent = { reasons: new Set<string>(), since: performance.now() };
  const isRepeat = (reason: string) => {
    if (performance.now() - recent.since > REPEAT_MS) recent = { reasons: new Set(), since: performance.now() };
    return recent.reasons.size === recent.reasons.add(reason).size;
  };
  return (line) => {
    const [, level, text = line] = /^\[(trace|debug|info|warning|error|critical)\] (.*)/.exec(line) ?? [];
    // At its lowest levels Envoy prints requests' headers, and the token is among them.
    const message = text.replaceAll(/\\(["'\\])/g, "$1").replaceAll(/Bearer [\w.~+/=-]+/g, "Bearer [redacted]");
    const [retry, status = "", reason = ""] = RETRY.exec(message) ?? [];
    if (message === "" || (retry !== undefined && isRepeat(reason))) return;
    if (reason === STREAM_EXPIRED)
      logger.info({}, "the token of Envoy's stream has expired; it reconnects with the newest");
    else if (REFUSALS.has(status)) logger.error({}, `the control plane refused the proxy: ${unescape(reason)}`);
    else if (level === "error" || level === "critical") logger.error({ from: "envoy" }, message);
    else if (level === "warning") logger.warn({ from: "envoy" }, message);
    // `--envoy-log-level` has already chosen these.
    else logger.info({ from: "envoy" }, message);
  };
}
