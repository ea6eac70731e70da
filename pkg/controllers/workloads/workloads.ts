// Proxies that come and go: it registers them, follows their leases, and keeps the snapshot in step with both.
import { isDeepStrictEqual } from "node:util";
import { status } from "@grpc/grpc-js";
import type { Step } from "../../context/snapshot.ts";
import { hasFeature, HEALTH_FEATURE } from "../../envoy/bootstrap.ts";
import type { Node } from "../../envoy/types.ts";
import { parsedProxyId } from "../../generate/plan/plan.ts";
import { AGENT_FEATURE } from "../../model/agent-protocol.ts";
import { DATAPLANE, type Dataplane } from "../../model/kinds/dataplane.ts";
import { EVERY_INBOUND } from "../../model/kinds/health.ts";
import { isKind } from "../../model/kinds/index.ts";
import { LOAD_BALANCER } from "../../model/kinds/load-balancer.ts";
import type { MeshStore } from "../../sources/mesh-store.ts";
import type { Store } from "../../sources/stores/store.ts";
import { SetMap } from "../../util/set-map.ts";
import { Refusal, type Grant } from "../../xds/access/gate.ts";
import type { Logger } from "../../xds/logger.ts";
import { isLastEndpoint } from "./last-endpoint.ts";
import { Leases } from "./leases.ts";
import { ProxyRecords } from "./records.ts";
import { keyOfProxy, proxyOfRecord, Registrations, type Registration } from "./registrations.ts";
import { Registrar } from "./registrar.ts";
import type { Reports, ReportsHost } from "./reports.ts";
import { registrationSettings, type RegistrationOptions } from "./settings.ts";

interface WorkloadsHost {
  readonly store: MeshStore;
  readonly logger: Logger;
  /** Resolves when the connected proxies' configuration reflects the step. */
  publish(step: Step | undefined): Promise<unknown>;
  /** A registered Dataplane is gone. */
  forget(mesh: string, name: string): void;
}

/** One xDS stream. */
export interface Connection {
  readonly id: string;
  readonly grant: Grant;
  /** What it registered. */
  registration?: Registration | undefined;
  isUp: boolean;
  /** Called once the snapshot has what the records say of its proxy. */
  onCommitted?: (() => void) | undefined;
  end(code: status, details: string): void;
}

/** Changes are gathered for longer the more proxies are starting, so that a crowd makes few revisions. */
const GATHER_MS = { least: 15, perProxy: 5, most: 1000 };
/** Envoy's longest pause between attempts, with our bootstraps and with others, and the time to connect. */
const RECONNECT_MS = { quick: 8000, usual: 35_000 };

function addTo<T>(sets: SetMap<string, T>, id: string, item: T): () => void {
  sets.add(id, item);
  return () => sets.delete(id, item);
}

export class Workloads implements ReportsHost {
  readonly records: ProxyRecords;
  readonly registrations: Registrations;
  readonly leases: Leases;
  /** When each proxy whose lease has ended was last connected. */
  readonly lastSeen = new Map<string, string>();
  readonly #host: WorkloadsHost;
  readonly #registrar: Registrar;
  readonly #connections = new SetMap<string, Connection>();
  readonly #reports = new SetMap<string, Reports>();
  /** The proxies that did not register, but whose bootstraps report health. They are down when their leases end. */
  readonly #reporting = new Set<string>();
  /** The proxies whose records the snapshot has yet to get, and those that it is getting. */
  #changed = new Set<string>();
  #committing = new Set<string>();
  readonly #starting = new Set<Connection>();
  #timer: NodeJS.Timeout | undefined;
  #commits: Promise<void> = Promise.resolve();

  constructor(host: WorkloadsHost, store: Store, isShared: boolean, options: RegistrationOptions = {}) {
    this.#host = host;
    const settings = registrationSettings(options);
    this.records = new ProxyRecords(store, host.logger);
    this.registrations = new Registrations(this.records, host.store.catalog);
    this.#registrar = new Registrar(this.registrations, host, settings);
    this.leases = new Leases(this.records, {
      delayMs: settings.deregisterAfterSeconds * 1000,
      isShared,
      isStoreAway: () => store.outage !== undefined,
      reconnectMs: (id) =>
        RECONNECT_MS[this.#reporting.has(id) || this.registrations.get(id)?.reconnectsQuickly ? "quick" : "usual"],
      isServing: (id) => !this.registrations.failing(id).includes(EVERY_INBOUND),
      isLastEndpoint: (id) => isLastEndpoint(host.store.snapshot, id, this.leases),
      vacated: (id) => this.#vacated(id),
      ended: (id, disconnectedAt) => this.#leaseEnded(id, disconnectedAt),
    });
    this.records.listeners.push((key) => {
      const id = proxyOfRecord(key);
      if (id === undefined) return;
      this.#restore(id);
      this.#commitSoon(id);
    });
  }

  dataplaneFor(grant: Grant, id: string): Dataplane | undefined {
    return this.#registrar.accessFault(grant, id) === undefined ? this.#registrar.dataplaneOf(id) : undefined;
  }

  addReports(id: string, reports: Reports): () => void {
    return addTo(this.#reports, id, reports);
  }

  reportsOf(id: string): Reports[] {
    return [...this.#reports.get(id)];
  }

  hasReports(id: string, wanted: Reports["reporter"]): boolean {
    return this.reportsOf(id).some(({ reporter }) => reporter === wanted);
  }

  isCommitted(id: string): boolean {
    return !this.#changed.has(id) && !this.#committing.has(id);
  }

  /** A Pod stays among the endpoints until its status says otherwise. One that ends by itself is never deleted first. */
  isPodStillCalled(id: string): boolean {
    const { pod, inbounds = [] } = this.#registrar.dataplaneOf(id)?.spec ?? {};
    return (
      pod?.runsToCompletion === false && inbounds.some((each) => each.state === "Ready" && each.servicePorts?.length)
    );
  }

  /** Lets a stream in, registering what its node carries, or throws `Refusal`. Returns what to call when it closes. */
  connect(connection: Connection, node: Node, holder: string | undefined): () => void {
    const { id, grant } = connection;
    const isNameInUse = [...this.#connections.get(id)].some((other) => other.registration);
    connection.registration = this.#registrar.register(node, grant, holder, isNameInUse);
    if (connection.registration) this.#starting.add(connection);
    else {
      const fault = this.#registrar.accessFault(grant, id);
      if (fault !== undefined) throw new Refusal(status.PERMISSION_DENIED, fault);
      this.#dropOldReports(id, node);
    }
    if (!connection.registration && hasFeature(node, HEALTH_FEATURE)) this.#reporting.add(id);
    else this.#reporting.delete(id);
    this.lastSeen.delete(id);
    this.leases.open(id, this.registrations.isPod(id));
    const remove = addTo(this.#connections, id, connection);
    return () => {
      this.#starting.delete(connection);
      remove();
      this.leases.close(id);
    };
  }

  /** The proxy has accepted its listeners. */
  noteUp(connection: Connection): void {
    connection.isUp = true;
    this.#starting.delete(connection);
    this.#restore(connection.id);
  }

  /** Called with every step before any proxy is sent it, so that no credential gets a Dataplane that it may no longer be. */
  follow({ changes }: Step): void {
    for (const { before, after } of changes) {
      const { kind, mesh, name } = (after ?? before)!;
      if (kind !== DATAPLANE.name && kind !== LOAD_BALANCER.name) continue;
      const id = `${mesh}.${name}`;
      const isRegistered = this.registrations.get(id)?.dataplane !== undefined;
      if (!after) this.lastSeen.delete(id);
      if (
        isRegistered
          ? this.registrations.isDefinedElsewhere(id)
          : !after || (isKind(DATAPLANE, after) && after.spec.pod)
      )
        this.registrations.forget(id);
      this.#review(id);
    }
  }

  /** Brings the snapshot up to date with the records. */
  commit(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    return (this.#commits = this.#commits
      .then(() => this.#commitChanged())
      .catch((err: unknown) => this.#host.logger.error({ err }, "internal error while registering proxies")));
  }

  async close(): Promise<void> {
    this.leases.stop();
    await this.records.close();
    clearTimeout(this.#timer);
    await this.#commits;
  }

  /** What an earlier bootstrap reported would otherwise stand for good. */
  #dropOldReports(id: string, node: Node): void {
    const { registrations } = this;
    if (registrations.get(id)?.dataplane) return;
    if (!hasFeature(node, AGENT_FEATURE)) registrations.report(id, "agent", undefined);
    if (!hasFeature(node, HEALTH_FEATURE)) registrations.report(id, "checks", undefined);
  }

  /** Writes what this replica's streams know and the records lack, as when another replica took a live proxy for gone. */
  #restore(id: string): void {
    const { registrations } = this;
    for (const { registration, isUp } of this.#connections.get(id)) {
      const record = registrations.get(id);
      if (!registration) {
        if (isUp && record && !record.dataplane) registrations.set(id, undefined);
      } else if (!record?.dataplane) {
        if (!registrations.isDefinedElsewhere(id)) registrations.set(id, { ...registration, isUp });
      } else if (isUp && !record.isUp && isDeepStrictEqual(record.dataplane, registration.dataplane))
        registrations.set(id, { ...record, isUp });
    }
    for (const reports of this.#reports.get(id)) reports.restore();
  }

  #review(id: string): void {
    for (const connection of this.#connections.get(id)) {
      const isDisplaced = connection.registration && this.registrations.isDefinedElsewhere(id);
      const fault = isDisplaced
        ? `${id} is now defined by another source`
        : this.#registrar.accessFault(connection.grant, id);
      if (fault !== undefined) connection.end(status.PERMISSION_DENIED, fault);
    }
    for (const reports of this.#reports.get(id)) {
      reports.restore();
      reports.changed();
    }
  }

  #vacated(id: string): void {
    if (this.registrations.get(id)?.dataplane) this.leases.adopt(id);
    else if (this.registrations.isDefinedElsewhere(id)) this.lastSeen.set(id, new Date().toISOString());
  }

  #leaseEnded(id: string, disconnectedAt: string | undefined): void {
    const [{ registrations }, { mesh, name }] = [this, parsedProxyId(id)];
    const isReporting = this.#reporting.delete(id);
    if (registrations.get(id)?.dataplane) {
      registrations.forget(id);
      this.#host.forget(mesh, name);
      this.#host.logger.info({ resource: keyOfProxy(id), change: "deleted", disconnectedAt }, "proxy deregistered");
    } else if (registrations.isDefinedElsewhere(id) && disconnectedAt !== undefined) {
      this.lastSeen.set(id, disconnectedAt);
      if (isReporting && this.#registrar.dataplaneOf(id)?.spec.inbounds.length)
        registrations.set(id, { isUp: false, disconnectedAt });
    }
  }

  #commitSoon(id: string): void {
    this.#changed.add(id);
    if (this.records.writer.closed) return;
    const { least, perProxy, most } = GATHER_MS;
    this.#timer ??= setTimeout(() => void this.commit(), Math.min(least + perProxy * this.#starting.size, most));
  }

  async #commitChanged(): Promise<void> {
    const [ids, { registrations }] = [this.#changed, this];
    if (ids.size === 0) return;
    [this.#changed, this.#committing] = [new Set(), ids];
    const outcomes = [...ids].flatMap((id) => registrations.define(id));
    let published: Promise<unknown> | undefined;
    await this.#host.store.commitInSlices(outcomes, (step) => {
      published = step && this.#host.publish(step);
    });
    this.#committing = new Set();
    for (const id of ids) {
      if (registrations.get(id)?.dataplane) this.leases.adopt(id);
      this.#review(id);
      for (const connection of (this.isCommitted(id) && this.#connections.get(id)) || []) {
        connection.onCommitted?.();
        connection.onCommitted = undefined;
      }
    }
    await published;
  }
}
