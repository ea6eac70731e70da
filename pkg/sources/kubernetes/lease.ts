import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { z } from "zod";
import { apiObject, hasStatus, obeyRetryAfter, type Api } from "./api.ts";
import type { Timing } from "./timing.ts";
import { pause } from "../../util/pause.ts";

export const LEASE_NAME = "meshloom";

const leaseObject = apiObject.extend({
  spec: z
    .looseObject({
      holderIdentity: z.string().optional(),
      leaseDurationSeconds: z.number().optional(),
      leaseTransitions: z.number().optional(),
    })
    .default({}),
});

type LeaseObject = z.output<typeof leaseObject>;

interface LeaseListener {
  /** Also when it is held again after a lapse, since another may have held it meanwhile. */
  acquired(): void;
  /** With no error, the Lease can be read and written. */
  health(error?: unknown): void;
}

/** Elects one replica. No clocks are compared: a Lease has expired when we have seen it unchanged for its duration. */
export class Lease {
  readonly identity = `${hostname()}_${randomUUID()}`;
  readonly #api: Api;
  readonly #listener: LeaseListener;
  readonly #timing: Timing;
  readonly #closed = new AbortController();
  readonly #collection: string;
  readonly #running: Promise<void>;
  #seen = { version: "", at: 0 };
  #heldUntil = 0;

  constructor(api: Api, listener: LeaseListener, timing: Timing) {
    this.#api = api;
    this.#listener = listener;
    this.#timing = timing;
    this.#collection = `/apis/coordination.k8s.io/v1/namespaces/${encodeURIComponent(api.namespace)}/leases`;
    this.#running = this.#run();
  }

  get held(): boolean {
    return performance.now() < this.#heldUntil;
  }

  /** Gives the Lease up, so that the next replica need not wait for it to expire. */
  async close(): Promise<void> {
    this.#closed.abort();
    await this.#running;
    this.#heldUntil = 0;
    const signal = AbortSignal.timeout(this.#timing.renewMs + 1000);
    try {
      const current = await this.#read(signal);
      if (current?.spec.holderIdentity === this.identity) await this.#write(current, { holderIdentity: "" }, signal);
    } catch {
      // Then it expires.
    }
  }

  async #run(): Promise<void> {
    const { signal } = this.#closed;
    while (!signal.aborted) {
      try {
        await this.#claim(signal);
        this.#listener.health();
      } catch (error) {
        if (!signal.aborted && !hasStatus(error, 409)) this.#listener.health(error);
        await obeyRetryAfter(error, signal);
      }
      await pause(this.#timing.renewMs, signal);
    }
  }

  async #claim(signal: AbortSignal): Promise<void> {
    const { leaseMs } = this.#timing;
    const current = await this.#read(signal);
    const [now, version] = [performance.now(), current?.metadata.resourceVersion ?? ""];
    if (version !== this.#seen.version) this.#seen = { version, at: now };
    const { holderIdentity, leaseDurationSeconds = 0, leaseTransitions = -1 } = current?.spec ?? {};
    const isOurs = holderIdentity === this.identity;
    if (!isOurs) this.#heldUntil = 0;
    if (!isOurs && holderIdentity && now < this.#seen.at + leaseDurationSeconds * 1000) return;

    // The API wants microseconds.
    const renewTime = new Date().toISOString().replace("Z", "000Z");
    const spec = {
      holderIdentity: this.identity,
      leaseDurationSeconds: Math.ceil(leaseMs / 1000),
      renewTime,
      ...(!isOurs && { acquireTime: renewTime, leaseTransitions: leaseTransitions + 1 }),
    };
    await this.#write(current, spec, signal);
    const wasHeld = this.held;
    // The last third is left for writes that are under way to land.
    this.#heldUntil = now + (leaseMs * 2) / 3;
    if (!wasHeld) this.#listener.acquired();
  }

  async #read(signal: AbortSignal): Promise<LeaseObject | undefined> {
    try {
      const request = { signal, patienceMs: this.#timing.leaseMs / 3 };
      return leaseObject.parse(await this.#api.json(`${this.#collection}/${LEASE_NAME}`, request));
    } catch (error) {
      if (hasStatus(error, 404)) return undefined;
      throw error;
    }
  }

  async #write(current: LeaseObject | undefined, spec: object, signal: AbortSignal): Promise<void> {
    const blank = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: { name: LEASE_NAME } };
    await this.#api.json(current ? `${this.#collection}/${LEASE_NAME}` : this.#collection, {
      method: current ? "PUT" : "POST",
      body: { ...(current ?? blank), spec: { ...current?.spec, ...spec } },
      signal,
      patienceMs: this.#timing.leaseMs / 3,
    });
  }
}
