import type { ResourceType } from "../envoy/types.ts";
import type { Rejection } from "./protocol.ts";
import type { Stream } from "./stream.ts";

/** A proxy refused its configuration. The message ends with the proxy's own words. */
export class NackError extends Error {
  override readonly name = "NackError";
  readonly code = "nack";
  /** The proxy's node id. */
  readonly proxy: string;
  readonly type: ResourceType;
  /** The Envoy resources at fault. */
  readonly resources: readonly string[];
  /** From a control plane: the mesh's resources and policies behind them, as `<kind>/<mesh>/<name>`. */
  readonly sources: readonly string[];

  constructor(proxy: string, { type, names, message, sources = [] }: Rejection) {
    super(`${proxy} rejected ${type}: ${message}`);
    this.sources = sources;
    this.proxy = proxy;
    this.type = type;
    this.resources = names;
  }
}

interface Waiter {
  revision: number;
  behind: Set<Stream>;
  settle(error?: unknown): void;
}

/** Callers who wait for proxies to accept a revision. */
export class Waiters {
  readonly #waiters = new Set<Waiter>();

  wait(revision: number, streams: Iterable<Stream>, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = () => waiter.settle(signal?.reason);
      const waiter: Waiter = {
        revision,
        behind: new Set(streams),
        settle: (error) => {
          this.#waiters.delete(waiter);
          signal?.removeEventListener("abort", abort);
          if (error === undefined) resolve();
          else reject(error);
        },
      };
      this.#waiters.add(waiter);
      signal?.addEventListener("abort", abort);
      if (waiter.behind.size === 0) waiter.settle();
      for (const stream of waiter.behind) review(waiter, stream);
    });
  }

  progressed(stream: Stream): void {
    for (const waiter of this.#waiters) if (waiter.behind.has(stream)) review(waiter, stream);
  }

  abortAll(reason: Error): void {
    for (const waiter of this.#waiters) waiter.settle(reason);
  }
}

function review(waiter: Waiter, stream: Stream): void {
  const progress = stream.progress(waiter.revision);
  if (progress === false) return;
  if (progress !== true) return waiter.settle(new NackError(stream.id, progress));
  waiter.behind.delete(stream);
  if (waiter.behind.size === 0) waiter.settle();
}
