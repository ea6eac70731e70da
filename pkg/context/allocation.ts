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

export interface Plan {
  readonly allocation: Allocation;
  /** Why it has fewer addresses than it should, or not the one that it asks for. */
  readonly problems: readonly Finding[];
  /** Records to delete first: their Services are gone, and this one takes their addresses. */
  readonly reclaimed: readonly string[];
}

export function allocationTerms(resource: Resource | undefined): string[] {
  if (isKind(ALLOCATION, resource)) return resource.spec.addresses.map((address) => `holds ${address}`);
  return isKind(SERVICE, resource) && resource.spec.type === "LoadBalancer" && resource.spec.loadBalancerIP
    ? [`asks ${resource.spec.loadBalancerIP}`]
    : [];
}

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

class Planner {
  readonly #reader: Reader;
  /** What this batch has given out, which the snapshot does not show yet. */
  readonly #given = new Map<string, string[]>();
  #reclaimed: string[] = [];

  constructor(reader: Reader) {
    this.#reader = reader;
  }

  plan(service: KubernetesService): Plan | undefined {
    const balancers = balancersOf(this.#reader, service.name);
    if (balancers.length === 0) return undefined;
    const { loadBalancerIP: asked, ipFamilies, published = [] } = service.spec;
    const pool = balancers.flatMap(({ spec }) => spec.addresses);
    const held = resourceOf(this.#reader, ALLOCATION, service.name)?.spec.addresses ?? [];
    const implied = asked ?? held[0] ?? (pool.find(({ first }) => familyOf(first) === "IPv4") ?? pool[0])?.first ?? "";
    const families = new Set<Family>([
      ...(ipFamilies?.length ? ipFamilies : [familyOf(implied)]),
      ...(asked ? [familyOf(asked)] : []),
    ]);
    const problems: Finding[] = [];
    const report = (code: string, field: string, message: string) =>
      problems.push({ severity: "warning", code, resource: resourceKey(service), path: [field], message });
    this.#reclaimed = [];

    const addresses = [...families].flatMap((family) => {
      const inFamily = (address: string) => familyOf(address) === family;
      const wanted = asked !== undefined && inFamily(asked) ? asked : undefined;
      const rival = wanted === undefined || held.includes(wanted) ? undefined : this.#rival(service, wanted);
      if (rival !== undefined)
        report(
          "address-conflict",
          "loadBalancerIP",
          `${wanted} belongs to the Service ${rival}; ask for another, or share it by giving both the same loadBalancerIP and different ports`,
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
          "type",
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
        return other && (other.spec.loadBalancerIP !== address || portsCollide(service, other));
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

/** Plans for those of the Services that some load balancer serves. Those that ask for an address go first. */
export function plannedAllocations(reader: Reader, names: Iterable<string>): Map<string, Plan> {
  const planner = new Planner(reader);
  const services = [...new Set(names)].flatMap((name) => resourceOf(reader, SERVICE, name) ?? []);
  const claim = ({ spec }: KubernetesService) => (spec.loadBalancerIP ? 0 : spec.published?.length ? 1 : 2);
  const plans = new Map<string, Plan>();
  for (const service of services.toSorted((a, b) => claim(a) - claim(b) || compareText(a.name, b.name))) {
    const plan = planner.plan(service);
    if (plan) plans.set(service.name, plan);
  }
  return plans;
}

/** What keeps the Services from being served as written, and each change of backend that is yet to be recorded. */
export function balancingFindings(reader: Reader, names: Iterable<string>): Finding[] {
  return [...plannedAllocations(reader, names)].flatMap(([name, { problems }]) => {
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
