// Reads a node's metadata for plugins. The proxy wrote it, so a value that Envoy could not use counts as absent.
import { isIP } from "node:net";
import { hasFeature, NODE_KEYS } from "../../envoy/bootstrap.ts";
import type { Node } from "../../envoy/types.ts";
import { AGENT_FEATURE } from "../../model/agent-protocol.ts";
import { port } from "../../model/fields.ts";
import type { ProxyMetadata } from "../../policy/hooks.ts";

/** A Unix socket's path has at most 107 bytes, and this leaves room for a file's name. */
const LONGEST_WORKDIR = 90;
const LONGEST_PATH = 4096;

const LOOPBACK_FOR = new Map([
  ["0.0.0.0", "127.0.0.1"],
  ["::", "::1"],
]);

const absolutePath = (value: unknown, longest: number) =>
  typeof value === "string" && Buffer.byteLength(value) <= longest && /^\/\P{Cc}*$/u.test(value) ? value : undefined;

function adminSocket(address: unknown, number: unknown): ProxyMetadata["admin"] {
  if (typeof address !== "string" || isIP(address) === 0 || address.includes("%")) return undefined;
  const { data } = port.safeParse(number);
  return data === undefined ? undefined : { address: LOOPBACK_FOR.get(address) ?? address, port: data };
}

export function proxyMetadata(node: Node): ProxyMetadata {
  const { metadata = {} } = node;
  const certPath = absolutePath(metadata.metricsCertPath, LONGEST_PATH);
  const keyPath = absolutePath(metadata.metricsKeyPath, LONGEST_PATH);
  return {
    workdir: hasFeature(node, AGENT_FEATURE) ? absolutePath(metadata.workdir, LONGEST_WORKDIR) : undefined,
    admin: adminSocket(metadata[NODE_KEYS.adminAddress], metadata[NODE_KEYS.adminPort]),
    metricsTls: certPath && keyPath ? { certPath, keyPath } : undefined,
  };
}
