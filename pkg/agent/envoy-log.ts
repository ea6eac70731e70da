// Turns Envoy's log into entries of the agent's.
import { unescape } from "node:querystring";
import type { Logger } from "./module.ts";

export const LOG_FLAGS = ["--log-format", "[%l] %v", "--log-format-escaped"];

const REPEAT_MS = 30_000;

/** Of gRPC's statuses, those with which the control plane turns a proxy away, as against failing to be reached. */
const REFUSAL = /^\w+ gRPC config stream to \w+ closed: (?:3|5|6|7|8|9|16), (.*)/;

/** Returns a function to call with each line. */
export function envoyLogger(logger: Logger): (line: string) => void {
  let refusal = { reason: "", at: 0 };
  return (line) => {
    const [, level, text = line] = /^\[(trace|debug|info|warning|error|critical)\] (.*)/.exec(line) ?? [];
    const message = text.replaceAll(/\\(["'\\])/g, "$1");
    const [, reason] = REFUSAL.exec(message) ?? [];
    if (reason !== undefined) {
      // Envoy tries again every second or two.
      if (reason === refusal.reason && Date.now() - refusal.at < REPEAT_MS) return;
      refusal = { reason, at: Date.now() };
      logger.error({}, `the control plane refused the proxy: ${unescape(reason)}`);
    } else if (level === "error" || level === "critical") logger.error({ from: "envoy" }, message);
    else if (level === "warning") logger.warn({ from: "envoy" }, message);
    // `--envoy-log-level` has already chosen these.
    else if (message !== "") logger.info({ from: "envoy" }, message);
  };
}
