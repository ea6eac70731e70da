// The Dataplanes that proxies bring, and what is reported of any proxy's health, from the records into the snapshot.
import { z } from "zod";
import { parsedProxyId } from "../../generate/plan/plan.ts";
import { DATAPLANE, type Dataplane } from "../../model/kinds/dataplane.ts";
import { EVERY_INBOUND, HEALTH } from "../../model/kinds/health.ts";
import { isKind } from "../../model/kinds/index.ts";
import { LOAD_BALANCER } from "../../model/kinds/load-balancer.ts";
import { resourceKey } from "../../model/resource.ts";
import type { Document } from "../../model/yaml.ts";
import { PODS, REGISTERED, type Catalog, type Outcome } from "../../sources/catalog.ts";
import { ownResource } from "../records.ts";
import type { ProxyRecords } from "./records.ts";

/** Each has a record of its own, since their streams may reach different replicas. */
const REPORTERS = ["agent", "checks"] as const;
export type Reporter = (typeof REPORTERS)[number];

const failing = z.array(z.string());

const registrationRecord = z.object({
  /** A proxy whose Dataplane comes from another source has a record only while it is down. */
  dataplane: z.custom<object>((value) => typeof value === "object" && value !== null).optional(),
  /** It has accepted its listeners, and its lease has not ended since. */
  isUp: z.boolean(),
  /** The subject of its token. */
  holder: z.string().optional(),
  /** What counts as failing until each has reported. */
  unreported: z.object({ agent: failing.optional(), checks: failing.optional() }).optional(),
  reconnectsQuickly: z.boolean().optional(),
  disconnectedAt: z.string().optional(),
});
export type Registration = z.output<typeof registrationRecord>;

const OWNER = "proxies' reports";

const registrationKey = (id: string) => `Registration/${id}`;
const healthKey = (id: string, reporter: Reporter) => `Health/${reporter}/${id}`;

/** The proxy that a record is about, if it is one of these. */
export const proxyOfRecord = (key: string): string | undefined =>
  /^(?:Registration|Health\/\w+)\/(.+)$/s.exec(key)?.[1];

export const keyOfProxy = (id: string, kind = DATAPLANE.name): string => resourceKey({ kind, ...parsedProxyId(id) });

export class Registrations {
  readonly #records: ProxyRecords;
  readonly #catalog: Catalog;
  /** The catalog validates each of these once. */
  readonly #documents = new WeakMap<object, Document>();
  readonly #parsed = new WeakMap<object, Registration | undefined>();
  /** By proxy, the holder of its registration, and how many each holder has. */
  readonly #holders = new Map<string, string>();
  readonly #counts = new Map<string, number>();

  constructor(records: ProxyRecords, catalog: Catalog) {
    this.#records = records;
    this.#catalog = catalog;
    records.listeners.push((key) => key.startsWith("Registration/") && this.#count(proxyOfRecord(key)!));
  }

  /** A damaged record counts as none. Its proxy writes it again. */
  get(id: string): Registration | undefined {
    const record = this.#records.get(registrationKey(id));
    if (typeof record !== "object" || record === null) return undefined;
    if (!this.#parsed.has(record)) this.#parsed.set(record, registrationRecord.safeParse(record).data);
    return this.#parsed.get(record);
  }

  set(id: string, registration: Registration | undefined, waitMs?: number): void {
    if (!registration || !this.isPod(id)) this.#records.set(registrationKey(id), registration, waitMs);
  }

  reported(id: string, reporter: Reporter): string[] | undefined {
    return failing.safeParse(this.#records.get(healthKey(id, reporter)) ?? 0).data;
  }

  report(id: string, reporter: Reporter, inbounds: readonly string[] | undefined): void {
    if (!inbounds || !this.isPod(id)) this.#records.set(healthKey(id, reporter), inbounds);
  }

  forget(id: string): void {
    this.set(id, undefined);
    for (const reporter of REPORTERS) this.report(id, reporter, undefined);
  }

  isStored(id: string): boolean {
    return [registrationKey(id), ...REPORTERS.map((each) => healthKey(id, each))].every((key) =>
      this.#records.isStored(key),
    );
  }

  /** How many proxies are registered, in all or with one holder's tokens. */
  count(holder?: string): number {
    return holder === undefined ? this.#holders.size : (this.#counts.get(holder) ?? 0);
  }

  /** A Pod's status says whether it is ready, so nothing is recorded of it. */
  isPod(id: string): boolean {
    return this.#catalog.definition(keyOfProxy(id))?.owner === PODS;
  }

  isLoadBalancer(id: string): boolean {
    return this.#catalog.definition(keyOfProxy(id, LOAD_BALANCER.name)) !== undefined;
  }

  /** Whether a file, the API or a program has the name. */
  isDefinedElsewhere(id: string): boolean {
    return [DATAPLANE, LOAD_BALANCER].some(({ name }) => this.#catalog.rivalry(REGISTERED, keyOfProxy(id, name)));
  }

  read(dataplane: object) {
    if (!this.#documents.has(dataplane)) this.#documents.set(dataplane, { value: dataplane });
    return this.#catalog.read(REGISTERED, [this.#documents.get(dataplane)!])[0]!;
  }

  /** The Dataplane that is registered, even if the snapshot has yet to get it. */
  dataplaneOf(id: string): Dataplane | undefined {
    const document = this.get(id)?.dataplane;
    const { key, resource } = document && !this.isDefinedElsewhere(id) ? this.read(document).parsed : {};
    return key === keyOfProxy(id) && isKind(DATAPLANE, resource) ? resource : undefined;
  }

  /** It is up, and all that is waited for has been reported, even if some of its app's ports fail. */
  isUp(id: string): boolean {
    const isReported = REPORTERS.every((each) => !this.get(id)?.unreported?.[each] || this.reported(id, each));
    return isReported && !this.failing(id).includes(EVERY_INBOUND);
  }

  failing(id: string): string[] {
    const { isUp = true, unreported } = this.get(id) ?? {};
    const reports = REPORTERS.flatMap((reporter) => this.reported(id, reporter) ?? unreported?.[reporter] ?? []);
    return !isUp || reports.includes(EVERY_INBOUND) ? [EVERY_INBOUND] : reports.toSorted();
  }

  /** Writes what the records say of the proxy to the catalog. */
  define(id: string): Outcome[] {
    const [catalog, { mesh, name }, inbounds] = [this.#catalog, parsedProxyId(id), this.failing(id)];
    const document = this.dataplaneOf(id) && this.read(this.get(id)!.dataplane!).document;
    return [
      document ? catalog.put(REGISTERED, [document]) : catalog.remove(REGISTERED, [keyOfProxy(id)]),
      inbounds.length > 0
        ? catalog.putOwn(OWNER, [ownResource(HEALTH, mesh, name, { failing: inbounds })])
        : catalog.remove(OWNER, [keyOfProxy(id, HEALTH.name)]),
    ];
  }

  #count(id: string): void {
    const add = (holder: string | undefined, by: number) => {
      if (holder === undefined) return;
      this.#counts.set(holder, this.count(holder) + by);
      if (this.count(holder) === 0) this.#counts.delete(holder);
    };
    const { dataplane, holder = "" } = this.get(id) ?? {};
    add(this.#holders.get(id), -1);
    add(dataplane && holder, 1);
    if (dataplane) this.#holders.set(id, holder);
    else this.#holders.delete(id);
  }
}
