// MeshTLS is matched and merged like any policy, but what it says is a fact of the mesh: callers must know it too.
import { resourcesOf, type Reader } from "../../context/state.ts";
import type { ModeOf } from "../../context/tables/fact.ts";
import type { TlsVersions } from "../../model/kinds/tls.ts";
import type { Policy } from "../kind.ts";
import type { Registry } from "../registry.ts";
import { PolicySet } from "./rules.ts";
import { selectionMiss, selectsEveryProxy } from "./select.ts";

export interface TlsSettings {
  readonly mode?: "Strict" | "Permissive";
  readonly tlsVersion?: TlsVersions;
  readonly tlsCiphers?: readonly string[];
}

function settings(reader: Reader, { plugins }: Registry, selects: (policy: Policy) => boolean): TlsSettings {
  const plugin = plugins.find(({ kind }) => kind.name === "MeshTLS");
  const policies = plugin ? resourcesOf(reader, plugin.kind).filter(selects) : [];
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
export const meshTlsSettings = (reader: Reader, registry: Registry): TlsSettings =>
  settings(reader, registry, selectsEveryProxy);

export function tlsModes(registry: Registry): ModeOf {
  return (reader, dataplane, inbound) => {
    const { mode } = settings(reader, registry, (policy) => selectionMiss(policy, dataplane, inbound) === undefined);
    return mode && (mode === "Strict" ? "strict" : "permissive");
  };
}
