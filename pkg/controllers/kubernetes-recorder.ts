// What the holder of the Lease writes to the cluster: statuses and Events.
import { EventEmitter, once, setMaxListeners } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { balancersOf, plannedAllocations, requestedAddresses } from "../context/allocation.ts";
import { indexed } from "../context/indexes.ts";
import { meshState, resourceOf, resourcesOf, type Reader } from "../context/state.ts";
import { errorText, joinedMessages } from "../model/diagnostic.ts";
import { SERVICE } from "../model/kinds/kubernetes.ts";
import { ALLOCATION, LOAD_BALANCER, type Allocation } from "../model/kinds/load-balancer.ts";
import { resourceKey } from "../model/resource.ts";
import { hasStatus, type ApiObject, type Request } from "../sources/kubernetes/api.ts";
import { Lease, LEASE_NAME } from "../sources/kubernetes/lease.ts";
import { statusUpdate, type Notice, type Standing } from "../sources/kubernetes/status.ts";
import { pause } from "../util/pause.ts";
import { writeEvent, writeStatus } from "../sources/kubernetes/writes.ts";
import { isObject } from "../util/plain.ts";
import type { Logger } from "../xds/logger.ts";
import type { AllocationChange, Allocator, Recorder } from "./allocator.ts";
import { StatusWriter, type StatusOptions } from "./kubernetes-statuses.ts";
import { CLUSTER_OWNER } from "./records.ts";

interface ClusterRecorderOptions extends StatusOptions {
  readonly engine: StatusOptions["engine"] & { readonly logger: Logger; addAllocator(recorder: Recorder): Allocator };
  refresh(kinds: readonly string[]): Promise<void>;
}

const serviceKey = (mesh: string, name: string) => resourceKey({ kind: SERVICE.name, mesh, name });

/** Such a refusal, by a webhook for one, says nothing of the other Services. */
const isAboutOneObject = (error: unknown) => hasStatus(error, 400, 403, 413, 422);

/** The Services that hold an address without asking for it, in order of name. There should be one at most. */
const poolHolders = (state: Reader, address: string) =>
  [...indexed(state, `holds ${address}`)]
    .filter((name) => balancersOf(state, name).length > 0)
    .filter((name) => !requestedAddresses(resourceOf(state, SERVICE, name)).includes(address))
    .toSorted();

export class ClusterRecorder implements Recorder {
  readonly #options: ClusterRecorderOptions;
  readonly #allocator: Allocator;
  readonly #lease: Lease;
  readonly #statuses: StatusWriter;
  readonly #closed = new AbortController();
  readonly #request: Request;
  readonly #commits = new EventEmitter();
  /** The objects whose status and Events may be out of date. */
  readonly #due = new Set<string>();
  #tending: Promise<void> | undefined;
  #term = 0;
  #caughtUpTerm = 0;

  constructor(options: ClusterRecorderOptions) {
    const { engine, api, timing } = options;
    this.#options = options;
    this.#request = { signal: this.#closed.signal, patienceMs: timing.requestMs };
    setMaxListeners(0, this.#closed.signal);
    this.#allocator = engine.addAllocator(this);
    const task = `hold the Lease ${api.namespace}/${LEASE_NAME}, without which no Service is given an address`;
    this.#lease = new Lease(
      api,
      { acquired: () => void this.#lead(), health: (error) => options.health(task, error) },
      timing,
    );
    this.#statuses = new StatusWriter(options, () => this.#leads, this.#request);
  }

  get #leads(): boolean {
    return this.#lease.held && this.#caughtUpTerm === this.#term && !this.#closed.signal.aborted;
  }

  keeps(owner: string): boolean {
    return this.#leads && owner.startsWith(CLUSTER_OWNER);
  }

  async record(changes: readonly AllocationChange[]): Promise<void> {
    const { objects } = this.#options;
    // Taken now, so that each write is conditional on the very version that was planned for.
    const writes = changes.flatMap(({ mesh, name, allocation, problems = [] }) => {
      const [key, balanced] = [serviceKey(mesh, name), this.#state(mesh).get("balanced", name)];
      const service = objects.get(key);
      return service ? { key, service, standing: allocation && balanced && { allocation, balanced, problems } } : [];
    });
    const term = this.#term;
    const awaited: typeof writes = [];
    const faults: unknown[] = [];
    let isStale = false;
    for (const write of writes) {
      if (!this.#leads || term !== this.#term) break;
      const result = await this.#write(write.service, write.standing).catch((error) => void faults.push(error));
      if (result === "written" || result === "stale") awaited.push(write);
      isStale ||= result === "stale";
      if (result === "written" || result === "unchanged") continue;
      // What follows an address's release may be about to take it.
      if (!write.standing || (result === undefined && !isAboutOneObject(faults.at(-1)))) break;
    }
    // The records come back by the watch, as they do for every other replica.
    await this.#until(() => awaited.every(({ key, service }) => objects.get(key) !== service));
    if (faults.length > 0 && this.#leads) throw faults[0];
    if (isStale) void this.#allocator.review();
  }

  /** The cluster's objects with these keys have just been committed. */
  follow(keys: Iterable<string>): void {
    this.#commits.emit("commit");
    this.#statuses.isDue = true;
    this.#tend(keys);
  }

  balancersChanged(): void {
    this.#tend(this.#options.objects.keys());
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await Promise.all([this.#tending, this.#statuses.closed, this.#allocator.writer.idle()]);
    await this.#lease.close();
  }

  #state(mesh: string): Reader {
    return meshState(this.#options.engine.store.snapshot, mesh);
  }

  async #lead(): Promise<void> {
    const term = ++this.#term;
    // Our watch may not have brought the last leader's writes yet, and we would give their addresses out again.
    await this.#options.refresh([SERVICE.name, LOAD_BALANCER.name]);
    if (term !== this.#term || this.#closed.signal.aborted) return;
    this.#caughtUpTerm = term;
    this.#options.engine.logger.info({ identity: this.#lease.identity }, "holds the Lease, and writes to the cluster");
    void this.#allocator.review();
    this.#tend(this.#options.objects.keys());
  }

  async #until(condition: () => boolean): Promise<void> {
    const { signal } = this.#closed;
    const wake = setInterval(() => this.#commits.emit("commit"), this.#options.timing.renewMs);
    // A replica that has lost the Lease lists the Services afresh before it writes again.
    while (this.#leads && !condition()) await once(this.#commits, "commit", { signal }).catch(() => {});
    clearInterval(wake);
  }

  async #write(service: ApiObject, standing: Standing | undefined): ReturnType<typeof writeStatus> {
    const update = statusUpdate(service, standing);
    if (!update) return "unchanged";
    const result = await writeStatus(this.#options.api, service, update.status, this.#request);
    if (result === "written") await this.#announce(service, update.notices, service.metadata.resourceVersion);
    return result;
  }

  /** An Event is a courtesy, so one that fails holds nothing up. */
  async #announce(object: ApiObject, notices: readonly Notice[], occasion: unknown): Promise<void> {
    const { api, engine } = this.#options;
    for (const notice of notices) {
      await writeEvent(api, object, notice, occasion, this.#request).catch((error) => {
        if (this.#leads) engine.logger.warn({ reason: errorText(error) }, "cannot write an Event");
      });
    }
  }

  #tend(keys: Iterable<string>): void {
    if (!this.#leads) return;
    for (const key of keys) this.#due.add(key);
    this.#tending ??= this.#drain();
  }

  async #drain(): Promise<void> {
    const { timing } = this.#options;
    let fault: unknown;
    do {
      // Paced, so that another controller that undoes our writes cannot make us spin.
      await pause(fault === undefined ? timing.firstRetryMs : timing.lastRetryMs, this.#closed.signal);
      fault = undefined;
      const keys = [...this.#due];
      this.#due.clear();
      for (const key of keys) {
        if (!this.#leads) break;
        if (fault !== undefined && !isAboutOneObject(fault)) this.#due.add(key);
        else {
          await this.#tendOne(key).catch((error) => {
            fault = error;
            this.#due.add(key);
          });
        }
      }
      this.#options.health("write the status of Services", this.#leads ? fault : undefined);
    } while (this.#due.size > 0 && this.#leads);
    this.#tending = undefined;
  }

  async #tendOne(key: string): Promise<void> {
    const { objects, engine } = this.#options;
    const [kind, mesh = "", name = ""] = key.split("/");
    const object = objects.get(key);
    if (!object) return;
    const errors = engine.store.catalog.diagnosticsOf(key).filter(({ severity }) => severity === "error");
    if (errors.length > 0 && !this.#isForeign(object, mesh)) {
      const message = joinedMessages(errors);
      await this.#announce(object, [{ type: "Warning", reason: "Invalid", message }], object.metadata.generation);
    }
    const isOurs = engine.store.catalog.definition(key)?.owner === CLUSTER_OWNER;
    if (kind !== SERVICE.name || !isOurs || objects.get(key) !== object) return;

    const state = this.#state(mesh);
    const allocation = resourceOf(state, ALLOCATION, name)?.spec;
    if (!allocation) return;
    const [plan, balanced] = [plannedAllocations(state, [name]).get(name), state.get("balanced", name)];
    if (!plan || !balanced) {
      // A mistake in the Service or in a LoadBalancer must not cost an address.
      if (errors.length === 0 && !this.#hasInvalidBalancer(mesh)) await this.#write(object, undefined);
    } else if (isDeepStrictEqual(plan.allocation, allocation)) {
      // Otherwise the allocator is about to write all of this.
      const kept = this.#undisputed(state, name, allocation);
      await this.#write(object, { allocation: kept, balanced, problems: plan.problems });
    }
  }

  /** A write of the last leader's can land late, or a backup be restored. Of two holders, the first by name stays. */
  #undisputed(state: Reader, name: string, allocation: Allocation): Allocation {
    const addresses = allocation.addresses.filter((address) => {
      const holders = poolHolders(state, address);
      if (holders[0] === name) for (const other of holders.slice(1)) this.#due.add(serviceKey(state.mesh, other));
      return holders.indexOf(name) <= 0;
    });
    return { ...allocation, addresses };
  }

  #isForeign({ spec }: ApiObject, mesh: string): boolean {
    const wanted = isObject(spec) ? spec.loadBalancerClass : undefined;
    const balancers = [...resourcesOf(this.#state(mesh), LOAD_BALANCER)];
    return wanted !== undefined && !balancers.some((each) => each.spec.loadBalancerClass === wanted);
  }

  #hasInvalidBalancer(mesh: string): boolean {
    const prefix = resourceKey({ kind: LOAD_BALANCER.name, mesh, name: "" });
    const { catalog } = this.#options.engine.store;
    return catalog.diagnostics().some(({ severity, resource }) => severity === "error" && resource?.startsWith(prefix));
  }
}
