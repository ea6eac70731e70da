// MeshTLS is matched and merged like any policy, but what it says is a fact of the mesh: callers must know it too.
import type { Reader } from "../../context/state.ts";
import type { ModeOf } from "../../context/tables/fact.ts";
import type { TlsVersions } from "../../model/kinds/tls.ts";
import type { Policy } from "../kind.ts";
import type { Registry } from "../registry.ts";
import { meshWideBeyondOutbounds, policiesNear, resourcesAmong } from "./policy-index.ts";
import { PolicySet } from "./rules.ts";
import { selectionMiss } from "./select.ts";

export interface TlsSettings {
  readonly mode?: "Strict" | "Permissive";
  readonly tlsVersion?: TlsVersions;
  readonly tlsCiphers?: readonly string[];
}

const KIND = "MeshTLS";

/** From the policies that select every proxy, and `own`. */
function settings(reader: Reader, { plugins }: Registry, own: readonly Policy[]): TlsSettings {
  const plugin = plugins.find(({ kind }) => kind.name === KIND);
  const policies = [...resourcesAmong<Policy>(reader, KIND, meshWideBeyondOutbounds(reader, KIND)), ...own];
  if (!plugin || policies.length === 0) return {};
  const set = new PolicySet(plugin, policies, false);
  return (
    set.merged(
      "inbound",
      set.inboundEntries().filter(({ match }) => Object.keys(match).length === 0),
    )?.conf ?? {}
  );
}

/** Versions and ciphers are the same all over a mesh, so that both ends of a connection agree. */
export const meshTlsSettings = (reader: Reader, registry: Registry): TlsSettings => settings(reader, registry, []);

export function tlsModes(registry: Registry): ModeOf {
  return (reader, dataplane, inbound) => {
    if (!reader.get("kinds", KIND)) return undefined;
    const near = resourcesAmong<Policy>(reader, KIND, policiesNear(reader, dataplane));
    const own = near.filter((policy) => selectionMiss(policy, dataplane, inbound) === undefined);
    const { mode } = settings(reader, registry, own);
    return mode && (mode === "Strict" ? "strict" : "permissive");
  };
}
