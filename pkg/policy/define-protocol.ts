import { quoted } from "../model/diagnostic.ts";
import { parsedProtocol, type PluginProtocols } from "../model/protocol.ts";
import { isObject } from "../util/plain.ts";
import { checkKeys } from "./define.ts";

const CARRIERS = ["tcp", "udp", "http", "http2", "grpc"] as const;

/** An application protocol, as `defineProtocol` returns it. */
export interface ProtocolPlugin {
  readonly defines: "protocol";
  readonly name: string;
  /** What `mesh.protocol` gives for it, and so how proxies and other policies treat it. */
  readonly carriedAs: "tcp" | "udp" | "http" | "http2" | "grpc";
}

/**
 * Defines a protocol that services and inbounds may state, and that hooks then find in their `appProtocol`.
 * Several packages may define it, if they agree on `carriedAs`. A service's port that declares nothing is always `tcp`,
 * so its endpoints can give it only a protocol that is carried as that.
 *
 * @example
 * const redis = defineProtocol({ name: "redis", carriedAs: "tcp" });
 * mesh.service("cache")?.appProtocol === redis.name;
 */
export function defineProtocol(definition: Omit<ProtocolPlugin, "defines">): ProtocolPlugin {
  const isName = (name: unknown) => typeof name === "string" && /^[a-z\d][a-z\d./_+-]{0,252}$/.test(name);
  if (!isObject(definition) || !isName(definition.name))
    throw new TypeError(
      'a protocol needs a name in lower case, such as "redis" or "example.com/wire"; write defineProtocol({ name, carriedAs: "tcp" })',
    );
  const { name, carriedAs } = definition;
  checkKeys(`protocol ${name}: `, definition, ["name", "carriedAs"]);
  if (name === "unknown" || parsedProtocol(name) !== "unknown")
    throw new TypeError(`the protocol ${name} is built in; use it as it is, or choose another name`);
  if (!CARRIERS.includes(carriedAs))
    throw new TypeError(`protocol ${name}: carriedAs is ${quoted(carriedAs)}; write one of ${CARRIERS.join(", ")}`);
  return Object.freeze({ defines: "protocol", name, carriedAs });
}

/** Any number of packages may define one protocol, as long as they agree on how it is carried. */
export function pluginProtocols(plugins: readonly ProtocolPlugin[]): PluginProtocols {
  const carriers = new Map<string, ProtocolPlugin["carriedAs"]>();
  for (const { name, carriedAs } of plugins) {
    const earlier = carriers.get(name) ?? carriedAs;
    if (earlier !== carriedAs)
      throw new TypeError(
        `the protocol ${name} is defined twice, carried as ${earlier} and as ${carriedAs}; remove or rename one`,
      );
    carriers.set(name, carriedAs);
  }
  return carriers;
}
