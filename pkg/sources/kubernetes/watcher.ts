import { z } from "zod";
import { ApiError, apiObject, hasStatus, obeyRetryAfter, type Api, type ApiObject } from "./api.ts";
import { apiVersionOf, type Collection } from "./collections.ts";
import type { Timing } from "./timing.ts";
import { pause } from "../../util/pause.ts";

interface WatchListener {
  /** Everything that there is. What it leaves out has been deleted. */
  listed(objects: readonly ApiObject[]): void;
  changed(object: ApiObject, deleted: boolean): void;
  /** `failures` counts those in a row. */
  failed(error: unknown, failures: number): void;
  watching(): void;
}

const PAGE_SIZE = 500;

const versioned = z.object({ resourceVersion: z.string(), continue: z.string().optional() });
const page = z.object({ metadata: versioned, items: z.array(apiObject).nullable() });
const failure = z.object({
  code: z.number(),
  message: z.string().default(""),
  details: z.object({ retryAfterSeconds: z.number().optional() }).optional(),
});
const watchEvent = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["ADDED", "MODIFIED", "DELETED"]), object: apiObject }),
  z.object({ type: z.literal("BOOKMARK"), object: z.object({ metadata: versioned }) }),
  z.object({ type: z.literal("ERROR"), object: failure }),
]);

/** Lists one collection and then watches it, until it is closed. */
export class Watcher {
  readonly #api: Api;
  readonly #collection: Collection;
  readonly #listener: WatchListener;
  readonly #timing: Timing;
  readonly #closed = new AbortController();
  readonly #running: Promise<void>;
  /** Nothing, when a list is due. */
  #version: string | undefined;
  #attempt = new AbortController();
  #awaitingList: (() => void)[] = [];
  #failures = 0;

  constructor(api: Api, collection: Collection, listener: WatchListener, timing: Timing) {
    this.#api = api;
    this.#collection = collection;
    this.#listener = listener;
    this.#timing = timing;
    this.#running = this.#run();
  }

  /** Resolves once the listener has a list that began after this call, or the watcher is closed. */
  relist(): Promise<void> {
    if (this.#closed.signal.aborted) return Promise.resolve();
    this.#attempt.abort();
    return new Promise((resolve) => this.#awaitingList.push(resolve));
  }

  close(): Promise<void> {
    this.#closed.abort();
    this.#attempt.abort();
    for (const resolve of this.#awaitingList) resolve();
    return this.#running;
  }

  async #run(): Promise<void> {
    const { firstRetryMs, lastRetryMs, urgentRetryMs } = this.#timing;
    const longestMs = Math.min(lastRetryMs, this.#collection.urgent ? urgentRetryMs : Infinity);
    while (!this.#closed.signal.aborted) {
      const { signal } = (this.#attempt = new AbortController());
      const began = performance.now();
      const resumes = this.#version !== undefined && this.#awaitingList.length === 0;
      try {
        if (!resumes) await this.#list(signal);
        await this.#watch(signal);
      } catch (error) {
        if (signal.aborted) continue;
        // A 504 is a version from the future, as after etcd is restored from a backup.
        if (hasStatus(error, 410, 504)) this.#version = undefined;
        // A server that has restarted knows no old version. Pods may be leaving, so this waits for nothing.
        if (resumes && hasStatus(error, 410)) continue;
        if (++this.#failures > 1 || !hasStatus(error, 410)) this.#listener.failed(error, this.#failures);
        await obeyRetryAfter(error, this.#closed.signal);
      }
      const ceiling = Math.min(firstRetryMs * 2 ** this.#failures, longestMs);
      // Counted from the attempt's start, so a watch that ran its time is renewed at once.
      const wait = began + (ceiling * (1 + Math.random())) / 2 - performance.now();
      if (wait > 0) await pause(wait, signal);
    }
  }

  #path(query: Record<string, string>): string {
    const { group, plural, namespace, labelSelector, fieldSelector } = this.#collection;
    const search = new URLSearchParams({
      ...query,
      ...(labelSelector && { labelSelector }),
      ...(fieldSelector && { fieldSelector }),
    });
    const scope = namespace === undefined ? "" : `/namespaces/${encodeURIComponent(namespace)}`;
    return `/${group ? "apis" : "api"}/${apiVersionOf(this.#collection)}${scope}/${plural}?${search.toString()}`;
  }

  #accept(form: string): string | undefined {
    return this.#collection.metadataOnly
      ? `application/json;as=${form};g=meta.k8s.io;v=v1,application/json`
      : undefined;
  }

  /** Applied to each page of a list, so that the whole of a large one is never in memory. */
  #kept(object: ApiObject): ApiObject {
    const [{ keep }, { name, namespace, resourceVersion }] = [this.#collection, object.metadata];
    return keep ? { metadata: { name, namespace, resourceVersion }, kept: keep(object) } : object;
  }

  async #list(signal: AbortSignal): Promise<void> {
    const request = { signal, accept: this.#accept("PartialObjectMetadataList"), patienceMs: this.#timing.watchMs * 2 };
    const objects: ApiObject[] = [];
    let metadata: z.output<typeof versioned> | undefined;
    do {
      // With no resourceVersion the answer is the newest state, and never that of a server which lags.
      const path = this.#path({ limit: String(PAGE_SIZE), ...(metadata?.continue && { continue: metadata.continue }) });
      const answer = page.parse(await this.#api.json(path, request));
      for (const object of answer.items ?? []) objects.push(this.#kept(object));
      ({ metadata } = answer);
    } while (metadata.continue);
    signal.throwIfAborted();
    this.#listener.listed(objects);
    this.#version = metadata.resourceVersion;
    for (const resolve of this.#awaitingList.splice(0)) resolve();
  }

  async #watch(signal: AbortSignal): Promise<void> {
    const { watchMs } = this.#timing;
    const path = this.#path({
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion: this.#version ?? "",
      timeoutSeconds: String(Math.ceil(watchMs / 1000)),
    });
    const request = { signal, accept: this.#accept("PartialObjectMetadata"), patienceMs: watchMs * 1.25 };
    const lines = await this.#api.lines(path, request);
    this.#listener.watching();
    for await (const line of lines) {
      signal.throwIfAborted();
      const event = watchEvent.parse(line);
      if (event.type === "ERROR")
        throw new ApiError(event.object.code, event.object.message, event.object.details?.retryAfterSeconds);
      if (event.type !== "BOOKMARK") this.#listener.changed(this.#kept(event.object), event.type === "DELETED");
      this.#version = event.object.metadata.resourceVersion;
      this.#failures = 0;
    }
    this.#failures = 0;
  }
}
