// Which proxies are connected, on any replica, and when one that is not has been gone for long enough.
// Only durations on this replica's own clock decide that, so no two machines' clocks need agree.
import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { ProxyRecords } from "./records.ts";

const presenceRecord = z.object({ connectedAt: z.string().optional(), disconnectedAt: z.string().optional() });

export type Presence = z.output<typeof presenceRecord> & { isConnected: boolean; replica?: string };

/** A proxy's hold on its place in the mesh, for as long as this replica answers for it. */
interface Lease extends z.output<typeof presenceRecord> {
  streams: number;
  /** The other replicas are not told of it. */
  isLocal?: boolean;
  /** Once it has no stream: when the lease ends, by `performance.now()`. */
  endsAt: number;
  /** Set if the proxy may well be running, though we have lost sight of it. */
  doubtedUntil?: number | undefined;
}

interface LeaseHost {
  readonly delayMs: number;
  /** Whether other replicas may use the store. If not, nothing here is written. */
  readonly isShared: boolean;
  isStoreAway(): boolean;
  /** The longest that the proxy takes to reconnect, once it can. */
  reconnectMs(id: string): number;
  /** Whether it may be among the endpoints. */
  isServing(id: string): boolean;
  /** Whether some service would have no endpoint without the proxies that are not connected, of which this is one. */
  isLastEndpoint(id: string): boolean;
  /** Another replica no longer answers for the proxy. */
  vacated(id: string): void;
  ended(id: string, disconnectedAt: string | undefined): void;
}

const TICK_MS = 250;
/** A longer gap between ticks means that this process stood still. */
const STALL_MS = 2000;
const ROLL_CALL_EVERY_MS = 60_000;
const ROLL_CALL_ANSWER_MS = 5000;
const DOUBT_MS = 300_000;

const presenceKey = (replica: string, id: string) => `Presence/${replica}/${id}`;
const rollCallKey = (replica: string) => `RollCall/${replica}/`;

/** Another replica that has proxies. It is asked to delete a record, and is lost if it does not. */
interface Replica {
  readonly proxies: Set<string>;
  heardAt: number;
  calledAt?: number | undefined;
  isLost?: boolean;
}

export class Leases {
  readonly #self = randomUUID();
  readonly #records: ProxyRecords;
  readonly #host: LeaseHost;
  readonly #leases = new Map<string, Lease>();
  readonly #ending = new Set<string>();
  readonly #replicas = new Map<string, Replica>();
  /** Every stream has gone at once, which says more about us than about the proxies. */
  #isCutOff = false;
  #silentAt = -Infinity;
  #tickedAt = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(records: ProxyRecords, host: LeaseHost) {
    this.#records = records;
    this.#host = host;
    records.listeners.push((key) => {
      const [, kind, replica = "", id = ""] = /^(Presence|RollCall)\/([^/]*)\/(.*)$/s.exec(key) ?? [];
      if (kind === "Presence") this.#presenceChanged(replica, id);
      else if (kind === "RollCall") this.#rollCallChanged(replica);
    });
  }

  /** Called once proxies can connect. Until then no lease ends. */
  start(): void {
    this.#isCutOff =
      this.#ending.size + [...this.#replicas.values()].reduce((sum, each) => sum + each.proxies.size, 0) > 1;
    for (const replica of this.#replicas.values()) replica.heardAt = -Infinity;
    this.#extendAll();
    this.#tickedAt = performance.now();
    this.#timer = setInterval(() => this.#tick(), TICK_MS).unref();
  }

  /** It ends no lease. The other replicas, or its successor, take them over and give the proxies time to reconnect. */
  stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
    const ids = [...this.#leases.keys()];
    this.#leases.clear();
    for (const id of ids) this.#records.set(presenceKey(this.#self, id), undefined);
  }

  open(id: string, isLocal = false): void {
    const streams = (this.#leases.get(id)?.streams ?? 0) + 1;
    this.#leases.set(id, { streams, isLocal, connectedAt: new Date().toISOString(), endsAt: Infinity });
    this.#ending.delete(id);
    if (this.#isCutOff) this.#extendAll();
    this.#isCutOff = false;
    this.#publish(id);
    for (const [name, replica] of this.#replicas) {
      if (!replica.proxies.has(id)) continue;
      // A replica that still has a stream of this proxy's writes that again. One that is lost has others to clear.
      this.#records.set(presenceKey(name, id), undefined);
      replica.heardAt = -Infinity;
    }
  }

  close(id: string): void {
    const [lease, now] = [this.#leases.get(id), performance.now()];
    if (!lease || --lease.streams > 0) return;
    lease.disconnectedAt = new Date().toISOString();
    lease.endsAt = now + this.#host.delayMs;
    if (now - this.#silentAt < STALL_MS) lease.doubtedUntil = now + DOUBT_MS;
    this.#ending.add(id);
    this.#publish(id);
    if (this.#ending.size < this.#leases.size) return;
    if ([...this.#ending].filter((each) => this.#host.isServing(each)).length < 2) return;
    this.#isCutOff = true;
    for (const each of this.#leases.values()) each.doubtedUntil ??= now + DOUBT_MS;
  }

  /** A connection has timed out, rather than been closed. The fault may be in our part of the network. */
  noteSilence(): void {
    this.#silentAt = performance.now();
  }

  /** Answers for a proxy that no replica does, as after a restart. */
  adopt(id: string, doubtedUntil?: number): void {
    if (this.#leases.has(id) || this.#elsewhere(id).length > 0) return;
    this.#leases.set(id, { streams: 0, endsAt: this.#afterReconnection(id), doubtedUntil });
    this.#ending.add(id);
  }

  /** Nothing, if no replica answers for it. */
  presenceOf(id: string): Presence | undefined {
    const { streams, connectedAt, disconnectedAt } = this.#leases.get(id) ?? {};
    const own =
      streams === undefined ? [] : [{ isConnected: streams > 0, connectedAt, disconnectedAt, replica: this.#self }];
    const all = [...own, ...this.#elsewhere(id)];
    return all.find(({ isConnected }) => isConnected) ?? all[0];
  }

  #elsewhere(id: string): Presence[] {
    return [...this.#replicas].flatMap(([replica, { proxies, isLost }]) => {
      const record =
        proxies.has(id) && !isLost && presenceRecord.safeParse(this.#records.get(presenceKey(replica, id)));
      return record ? { ...record.data, isConnected: !record.data?.disconnectedAt, replica } : [];
    });
  }

  #publish(id: string): void {
    const { connectedAt, disconnectedAt, isLocal } = this.#leases.get(id) ?? {};
    const record = connectedAt && !isLocal ? { connectedAt, ...(disconnectedAt && { disconnectedAt }) } : undefined;
    if (this.#host.isShared) this.#records.set(presenceKey(this.#self, id), record);
  }

  #presenceChanged(name: string, id: string): void {
    if (name === this.#self) return this.#leases.get(id)?.streams ? this.#publish(id) : undefined;
    const replica = this.#replicas.get(name) ?? { proxies: new Set(), heardAt: performance.now() };
    this.#replicas.set(name, replica);
    if (this.#records.get(presenceKey(name, id)) !== undefined) return void replica.proxies.add(id);
    if (replica.proxies.delete(id) && this.#timer) this.#host.vacated(id);
    if (replica.proxies.size > 0) return;
    this.#replicas.delete(name);
    this.#records.set(rollCallKey(name), undefined);
  }

  #rollCallChanged(name: string): void {
    const [replica, key, now] = [this.#replicas.get(name), rollCallKey(name), performance.now()];
    if (name === this.#self) this.#records.set(key, undefined);
    else if (!replica) return;
    else if (this.#records.get(key) === undefined)
      Object.assign(replica, { heardAt: now, calledAt: undefined, isLost: false });
    else if (this.#records.isStored(key)) replica.calledAt ??= now;
  }

  #afterReconnection(id: string): number {
    return performance.now() + this.#host.reconnectMs(id) + this.#host.delayMs;
  }

  #extendAll(): void {
    for (const id of this.#ending) this.#leases.get(id)!.endsAt = this.#afterReconnection(id);
    for (const replica of this.#replicas.values()) replica.calledAt &&= performance.now();
  }

  #tick(): void {
    const [now, { isShared }] = [performance.now(), this.#host];
    // Without the store we cannot see that a proxy has moved to another replica.
    const isBlind = isShared && (this.#host.isStoreAway() || this.#records.failedAt > this.#tickedAt);
    if (isBlind || now - this.#tickedAt > STALL_MS) this.#extendAll();
    this.#tickedAt = now;
    for (const [name, replica] of this.#replicas) this.#callRoll(name, replica, now);
    const isAlone = this.#isCutOff && [...this.#replicas.values()].every(({ isLost }) => isLost);
    for (const id of this.#ending) {
      const lease = this.#leases.get(id)!;
      if (now < lease.endsAt || !this.#records.isStored(presenceKey(this.#self, id))) continue;
      const isNeeded = () => isAlone || (now < (lease.doubtedUntil ?? 0) && this.#host.isLastEndpoint(id));
      if (this.#host.isServing(id) && isNeeded()) lease.endsAt = now + STALL_MS;
      else this.#end(id, lease);
    }
  }

  #callRoll(name: string, replica: Replica, now: number): void {
    if (replica.calledAt === undefined) {
      if (now - replica.heardAt < ROLL_CALL_EVERY_MS) return;
      this.#records.set(rollCallKey(name), {});
      this.#rollCallChanged(name);
    } else if (now - replica.calledAt > ROLL_CALL_ANSWER_MS) {
      replica.isLost = true;
      // It may only have lost the database, and still be serving them.
      for (const id of replica.proxies) this.adopt(id, now + DOUBT_MS);
    }
  }

  #end(id: string, { disconnectedAt }: Lease): void {
    if (this.#elsewhere(id).length === 0) this.#host.ended(id, disconnectedAt);
    this.#leases.delete(id);
    this.#ending.delete(id);
    this.#publish(id);
    for (const [name, { isLost }] of this.#replicas) if (isLost) this.#records.set(presenceKey(name, id), undefined);
  }
}
