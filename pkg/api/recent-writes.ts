// The mesh before and after each of the latest writes, to tell which offline proxies one of them affects.
import type { MiddlewareHandler } from "hono";
import type { Snapshot } from "../context/state.ts";
import type { OfflineProxy } from "../control-plane/index.ts";
import { changedProxies } from "../inspect/changed-proxies.ts";
import type { ApiContext } from "./context.ts";
import { isRead } from "./guards.ts";

const KEPT_AT_MOST = 32;
const KEPT_MS = 60_000;

type Side = { revision: number; snapshot: Snapshot };

export class RecentWrites {
  readonly #context: ApiContext;
  readonly #writes = new Set<{ before: Side; after: Side }>();

  constructor(context: ApiContext) {
    this.#context = context;
  }

  readonly remember: MiddlewareHandler = async ({ req }, next) => {
    if (isRead(req)) return next();
    const { plane, internals } = this.#context;
    const now = () => ({ revision: plane.revision, snapshot: internals.store.snapshot });
    const before = now();
    await next();
    const write = { before, after: now() };
    if (write.after.revision === before.revision) return;
    if (this.#writes.add(write).size > KEPT_AT_MOST) this.#writes.delete(this.#writes.values().next().value!);
    const held = new WeakRef(write);
    setTimeout(() => this.#writes.delete(held.deref()!), KEPT_MS).unref();
  };

  /** For a revision that is not one of those, it cannot tell, and gives them all. */
  async offlineAffectedBy(revision: number): Promise<OfflineProxy[]> {
    const { plane, internals } = this.#context;
    const writes = [...this.#writes].filter(
      ({ before, after }) => before.revision < revision && revision <= after.revision,
    );
    const offline = plane.offlineProxies();
    if (writes.length === 0 || offline.length === 0) return offline;
    const ids = offline.map(({ id }) => id);
    const before = writes.reduce((first, each) => (each.before.revision < first.before.revision ? each : first)).before;
    const changed = await changedProxies(internals.environment, ids, before.snapshot, writes.at(-1)!.after.snapshot);
    return offline.filter(({ id }) => changed.has(id));
  }
}
