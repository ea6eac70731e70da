// Which address a load-balanced Service should have. This only plans: the control plane records the result.
import { contentHash } from "../envoy/resource.ts";
import { addressNumber, addressText, familyOf, type AddressRange, type Family } from "../model/addresses.ts";
import { compareText, type Finding } from "../model/diagnostic.ts";
import { isKind } from "../model/kinds/index.ts";
import { SERVICE, type ServiceSpec } from "../model/kinds/kubernetes.ts";
import { ALLOCATION, LOAD_BALANCER, type Allocation, type LoadBalancerSpec } from "../model/kinds/load-balancer.ts";
import { resourceKey, type Resource } from "../model/resource.ts";
import { indexed } from "./indexes.ts";
import { resourceOf, resourcesOf, type Reader } from "./state.ts";

type KubernetesService = Resource<ServiceSpec>;

interface Plan {
  readonly allocation: Allocation;
  /** Why it has fewer addresses than it should, or not the one that it asks for. */
  readonly problems: readonly Finding[];
  /** Records to delete first: their Services are gone, and this one takes their addresses. */
  readonly reclaimed: readonly string[];
}

export const requestedAddresses = (service: KubernetesService | undefined): readonly string[] =>
  service?.spec.requested?.addresses ?? [];

export function allocationTerms(resource: Resource | undefined): string[] {
  if (isKind(ALLOCATION, resource)) return resource.spec.addresses.map((address) => `holds ${address}`);
  return isKind(SERVICE, resource) ? requestedAddresses(resource).map((address) => `asks ${address}`) : [];
}

const heldAddresses = (reader: Reader, name: string) => resourceOf(reader, ALLOCATION, name)?.spec.addresses ?? [];

/** The load balancers that serve a Service, by name. */
export function balancersOf(reader: Reader, name: string): Resource<LoadBalancerSpec>[] {
  const balanced = reader.get("balanced", name);
  const all = balanced ? resourcesOf(reader, LOAD_BALANCER) : [];
  return all
    .filter(({ spec }) => spec.loadBalancerClass === balanced?.loadBalancerClass)
    .toSorted((a, b) => compareText(a.name, b.name));
}

const sizeOf = ({ first, last }: AddressRange) => addressNumber(last) - addressNumber(first) + 1n;
const contains = ({ first, last }: AddressRange, address: string) =>
  familyOf(first) === familyOf(address) &&
  addressNumber(first) <= addressNumber(address) &&
  addressNumber(address) <= addressNumber(last);

/** Every address of the pool, from a place that the name picks: so a Service tends to get the same one even with no record. */
function* probed(pool: readonly AddressRange[], name: string): Generator<string> {
  const sizes = pool.map(sizeOf);
  const total = sizes.reduce((sum, size) => sum + size, 0n);
  for (let step = 0n, start = BigInt(`0x${contentHash(name)}`); step < total; step++) {
    let offset = (start + step) % total;
    for (const [index, { first }] of pool.entries()) {
      if (offset >= 0n && offset < (sizes[index] ?? 0n))
        yield addressText(addressNumber(first) + offset, familyOf(first));
      offset -= sizes[index] ?? 0n;
    }
  }
}

const portsCollide = (a: KubernetesService, b: KubernetesService) =>
  a.spec.ports.some((one) => b.spec.ports.some((other) => one.port === other.port && one.protocol === other.protocol));

/** By Service, the addresses that it is taken to give up in this batch, because it asks for others. */
type Leaving = ReadonlyMap<string, ReadonlySet<string>>;

class Planner {
  readonly #reader: Reader;
  readonly #leaving: Leaving;
  /** What this batch has given out, which the snapshot does not show yet. */
  readonly #given = new Map<string, string[]>();
  #reclaimed: string[] = [];

  constructor(reader: Reader, leaving: Leaving) {
    this.#leaving = leaving;
    this.#reader = reader;
  }

  plan(service: KubernetesService): Plan | undefined {
    const balancers = balancersOf(this.#reader, service.name);
    if (balancers.length === 0) return undefined;
    const { requested, ipFamilies, ipFamilyPolicy, published = [] } = service.spec;
    const [asked, held] = [requestedAddresses(service), heldAddresses(this.#reader, service.name)];
    const pool = balancers.flatMap(({ spec }) => spec.addresses);
    const offered = pool.map(({ first }) => familyOf(first)).toSorted();
    const primary = asked[0] ?? held[0];
    // An API server fills in ipFamilies from the policy, but a file may have the policy alone.
    const implied: Family[] = [
      primary === undefined ? (offered[0] ?? "IPv4") : familyOf(primary),
      ...(ipFamilyPolicy === "PreferDualStack" ? [...held.map(familyOf), ...offered] : []),
      ...(ipFamilyPolicy === "RequireDualStack" ? (["IPv4", "IPv6"] as const) : []),
    ];
    const families = new Set([...(ipFamilies?.length ? ipFamilies : implied), ...asked.map(familyOf)]);
    const problems: Finding[] = [];
    const report = (code: string, place: Pick<Finding, "path" | "inDocument">, message: string) =>
      problems.push({ severity: "warning", code, resource: resourceKey(service), ...place, message });
    this.#reclaimed = [];

    const addresses = [...families].flatMap((family) => {
      const inFamily = (address: string) => familyOf(address) === family;
      const wanted = asked.find(inFamily);
      const rival = wanted === undefined || held.includes(wanted) ? undefined : this.#rival(service, wanted);
      if (rival !== undefined)
        report(
          "address-conflict",
          requested?.annotation
            ? { path: ["metadata", "annotations", requested.annotation], inDocument: true }
            : { path: ["loadBalancerIP"] },
          `${wanted} belongs to the Service ${rival}; ask for another, or share it by having both ask for it, on different ports`,
        );
      const own = pool.filter(({ first }) => inFamily(first));
      const address =
        wanted === undefined
          ? (held.find(inFamily) ?? this.#fromPool(service.name, own, published))
          : rival === undefined
            ? wanted
            : held.find(inFamily);
      if (address === undefined && rival === undefined) {
        report(
          "no-address",
          { path: ["type"] },
          `is not served over ${family}, since the LoadBalancer ${balancers[0]?.name} has no free ${family} address; add some to its spec.addresses, or set loadBalancerIP`,
        );
      }
      return address ?? [];
    });
    for (const address of addresses) {
      this.#reclaimed.push(...this.#holders(address).filter((name) => name !== service.name && this.#isStale(name)));
      this.#given.set(address, [...(this.#given.get(address) ?? []), service.name]);
    }
    return {
      allocation: { addresses, backend: this.#reader.get("balanced", service.name)?.backend },
      problems,
      reclaimed: this.#reclaimed,
    };
  }

  #holders(address: string): string[] {
    return [...indexed(this.#reader, `holds ${address}`), ...(this.#given.get(address) ?? [])];
  }

  #isStale(name: string): boolean {
    return balancersOf(this.#reader, name).length === 0;
  }

  #rival(service: KubernetesService, address: string): string | undefined {
    return this.#holders(address)
      .toSorted()
      .find((name) => {
        const other =
          name === service.name || this.#isStale(name) ? undefined : resourceOf(this.#reader, SERVICE, name);
        if (this.#leaving.get(name)?.has(address)) return false;
        return other && (!requestedAddresses(other).includes(address) || portsCollide(service, other));
      });
  }

  #fromPool(name: string, pool: readonly AddressRange[], published: readonly string[]): string | undefined {
    const isAskedFor = (address: string) => this.#reader.get("index", `asks ${address}`) !== undefined;
    const isFree = (address: string) => !isAskedFor(address) && this.#holders(address).length === 0;
    const earlier = published.find((address) => pool.some((range) => contains(range, address)) && isFree(address));
    if (earlier !== undefined) return earlier;
    // A record with no Service may be for one that has yet to be loaded, so it is taken only when nothing else is left.
    let stale: string | undefined;
    for (const address of probed(pool, name)) {
      if (isFree(address)) return address;
      if (
        stale === undefined &&
        !isAskedFor(address) &&
        this.#holders(address).every((holder) => this.#isStale(holder))
      )
        stale = address;
    }
    return stale;
  }
}

/** Finds the Services that hold what the given ones ask for, but themselves ask for another address; and so on from those. */
function leavingHolders(reader: Reader, names: Iterable<string>, mayMove: (name: string) => boolean) {
  const askedBy = (name: string) => requestedAddresses(resourceOf(reader, SERVICE, name));
  const leaving = new Map<string, Set<string>>();
  const reached = new Set(names);
  for (const name of reached) {
    for (const address of askedBy(name)) {
      for (const holder of indexed(reader, `holds ${address}`)) {
        const instead = askedBy(holder).find((each) => familyOf(each) === familyOf(address)) ?? address;
        if (instead === address || !mayMove(holder)) continue;
        leaving.set(holder, (leaving.get(holder) ?? new Set<string>()).add(address));
        reached.add(holder);
      }
    }
  }
  return leaving;
}

/**
 * Plans for those of the Services that some load balancer serves, and for any others that must move to make way for
 * them. So Services can swap addresses, in a cycle of any length.
 */
export function plannedAllocations(
  reader: Reader,
  names: readonly string[],
  mayMove: (name: string) => boolean = () => true,
): Map<string, Plan> {
  const leaving = leavingHolders(reader, names, mayMove);
  const claim = ({ name, spec }: KubernetesService) =>
    leaving.has(name) ? 0 : spec.requested ? 1 : spec.published?.length ? 2 : 3;
  const services = [...new Set([...names, ...leaving.keys()])]
    .flatMap((name) => resourceOf(reader, SERVICE, name) ?? [])
    .toSorted((a, b) => claim(a) - claim(b) || compareText(a.name, b.name));
  for (;;) {
    const planner = new Planner(reader, leaving);
    const plans = new Map<string, Plan>();
    for (const service of services) {
      const plan = planner.plan(service);
      if (plan) plans.set(service.name, plan);
    }
    // A holder that could not move keeps its address, which holds up those that ask for it, and so on down the chain.
    const kept = [...plans].flatMap(([name, { allocation }]) =>
      allocation.addresses.filter((address) => leaving.get(name)?.delete(address)),
    );
    if (kept.length === 0) return plans;
    for (const address of kept) {
      for (const asker of indexed(reader, `asks ${address}`)) {
        const held = heldAddresses(reader, asker).find((each) => familyOf(each) === familyOf(address));
        if (held !== undefined && leaving.get(asker)?.delete(held)) kept.push(held);
      }
    }
  }
}

/** What keeps the Services from being served as written, and each change of backend that is yet to be recorded. */
export function balancingFindings(reader: Reader, names: Iterable<string>): Finding[] {
  return [...plannedAllocations(reader, [...names])].flatMap(([name, { problems }]) => {
    const { backend, unserved = [] } = reader.get("balanced", name) ?? {};
    const before = resourceOf(reader, ALLOCATION, name)?.spec.backend;
    const warning = {
      severity: "warning",
      resource: resourceKey({ kind: SERVICE.name, mesh: reader.mesh, name }),
    } as const;
    const findings = [...problems];
    for (const { port, protocol, index } of unserved.filter((each) => each.protocol !== "SCTP")) {
      const message = `${port}/${protocol} is not served, since the backend carries only ${backend}; run with --backend-protocol mixed-only, or move the port to another Service`;
      findings.push({ ...warning, code: "unserved", path: ["ports", index], message });
    }
    if (before !== undefined && before !== backend) {
      findings.push({
        ...warning,
        code: "recreated",
        path: ["ports"],
        message: `the backend changes from ${before} to ${backend}; the address and the ports that remain are not disturbed`,
      });
    }
    return findings;
  });
}
