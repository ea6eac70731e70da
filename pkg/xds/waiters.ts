import type { ResourceType } from "../envoy/types.ts";
import { append } from "../util/lists.ts";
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
  readonly revision: number;
  /** How many streams it waits for. */
  behind: number;
  settle(error?: unknown): void;
}

/** Callers who wait for proxies to accept a revision. A stream's progress costs only as much as it has waiters. */
export class Waiters {
  readonly #waiters = new Set<Waiter>();
  readonly #byStream = new Map<Stream, Waiter[]>();

  wait(revision: number, streams: Iterable<Stream>, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = () => waiter.settle(signal?.reason);
      const waiter: Waiter = {
        revision,
        behind: 0,
        settle: (error) => {
          if (!this.#waiters.delete(waiter)) return;
          signal?.removeEventListener("abort", abort);
          if (error === undefined) return resolve();
          // A stream that is stuck makes no progress, and would keep every waiter that gave up on it.
          for (const [stream, waiters] of this.#byStream)
            if (waiters.includes(waiter))
              this.#keep(
                stream,
                waiters.filter((other) => other !== waiter),
              );
          reject(error);
        },
      };
      this.#waiters.add(waiter);
      signal?.addEventListener("abort", abort);
      for (const stream of streams) {
        const progress = stream.progress(revision);
        if (progress === true) continue;
        if (progress !== false) return waiter.settle(new NackError(stream.id, progress));
        waiter.behind++;
        append(this.#byStream, stream, waiter);
      }
      if (waiter.behind === 0) waiter.settle();
    });
  }

  progressed(stream: Stream): void {
    const waiters = this.#byStream.get(stream);
    if (!waiters) return;
    const stillBehind = (waiter: Waiter) => {
      const progress = stream.progress(waiter.revision);
      if (progress === false) return true;
      if (progress !== true) waiter.settle(new NackError(stream.id, progress));
      else if (--waiter.behind === 0) waiter.settle();
      return false;
    };
    this.#keep(stream, waiters.filter(stillBehind));
  }

  abortAll(reason: Error): void {
    this.#byStream.clear();
    for (const waiter of this.#waiters) waiter.settle(reason);
  }

  #keep(stream: Stream, waiters: Waiter[]): void {
    if (waiters.length > 0) this.#byStream.set(stream, waiters);
    else this.#byStream.delete(stream);
  }
}
