// All that the command and the HTTP API use beyond the public `ControlPlane`. The linter allows them no other way in, and
// nothing here is promised to anyone. Before adding to it, ask whether a program would want the same.
import type { StoredResources } from "../controllers/stored-resources.ts";
import type { Presence } from "../controllers/workloads/leases.ts";
import { parsedProxyId } from "../generate/plan/plan.ts";
import type { Environment } from "../generate/scope.ts";
import { Tokens } from "../identity/tokens.ts";
import { render as renderSnapshot, type RenderedConfig } from "../inspect/render.ts";
import { withShadowsInForce } from "../inspect/shadows.ts";
import type { Diagnostic } from "../model/diagnostic.ts";
import { MeshStore, type MeshOptions } from "../sources/mesh-store.ts";
import type { Store } from "../sources/stores/store.ts";
import type { Logger } from "../xds/logger.ts";
import { partsOf, type ControlPlane } from "./control-plane.ts";
import { connectedStreams, presenceOf, proxySummary, type ProxySummary } from "./proxies.ts";
import type { WriteLog } from "./write-log.ts";

export { API_OWNER, type WritePlan, type Written } from "../controllers/stored-resources.ts";
export { needsTokens, type AccessOptions } from "./access.ts";
export { startControlPlane, type Launch } from "./control-plane.ts";
export type { ProxySummary };

export interface Internals {
  /** To read: Kuma's routes and the page show definitions, rules and plans that have no public form. */
  readonly store: Pick<MeshStore, "catalog" | "registry" | "snapshot" | "meshes" | "checks" | "checkAll" | "preview">;
  readonly environment: Environment;
  /** The API's writes follow Kuma's rules, which `apply` does not: all or nothing, with times and added labels. */
  readonly stored: StoredResources;
  readonly tokens: Pick<Tokens, "verify">;
  readonly logger: Logger;
  /** Whether proxies must say who they are. */
  readonly isGuarded: boolean;
  isClosed(): boolean;
  /** `proxies()` without its counts, which are costly in the middle of a large push. Keys are not hidden in it. */
  proxySummaries(): ProxySummary[];
  /** Whether the proxy is connected to any replica. Nothing, if it has not been seen. */
  presenceOf(id: string): Presence | undefined;
  /** The proxies that `acknowledged` is waiting for. */
  behind(revision: number): string[];
  /** `render()`, with what went wrong in building it. */
  render(
    ...request: Parameters<ControlPlane["render"]>
  ): Promise<{ config: RenderedConfig; diagnostics: Diagnostic[] }>;
  /** The same for Envoy, as it would be if the mesh's shadow policies were in force. */
  renderWithShadows(id: string): ReturnType<Internals["render"]>;
  /** `issueToken()`, with who asks for it, for the log. */
  issueToken: WriteLog["issueToken"];
  /** `diagnostics()`, as if every proxy were connected. */
  fullDiagnostics(): Promise<Diagnostic[]>;
}

export function internalsOf(plane: ControlPlane): Internals {
  const parts = partsOf(plane);
  if (!parts) throw new TypeError("that is not a control plane; give what `await createControlPlane()` returns");
  const { engine, serving, isGuarded, isClosed, render } = parts;
  return {
    store: engine.store,
    environment: engine.generator.environment,
    stored: engine.records.resources,
    tokens: engine.records.tokens,
    logger: engine.logger,
    isGuarded,
    isClosed,
    proxySummaries: () => connectedStreams(serving).map(proxySummary),
    presenceOf: (id) => presenceOf(engine, id),
    behind: (revision) =>
      connectedStreams(serving).flatMap((each) => (each.progress(revision) === true ? [] : each.id)),
    render,
    renderWithShadows: async (id) =>
      renderSnapshot(engine, id, { kind: "envoy" }, await withShadowsInForce(engine.store, parsedProxyId(id).mesh)),
    issueToken: (...request) => engine.writeLog.issueToken(...request),
    fullDiagnostics: () => engine.fullDiagnostics(),
  };
}

/** The kinds that a control plane with these options would read. */
export const kindsWith = (options: MeshOptions) => new MeshStore(options).registry.kinds;

/** Tokens with no control plane, since a running one holds the store's lock and a second would write records of its own. */
export async function openTokens(store: Store): Promise<Pick<ControlPlane, "issueToken" | "revokeToken">> {
  const tokens = new Tokens(store);
  await store.open((changes) => tokens.take(changes));
  return {
    issueToken: (holder, options) => tokens.issue(holder, options),
    revokeToken: (target) => tokens.revoke(target),
  };
}
