// The changes that the benchmark makes to its meshes.
import {
  addressOf,
  dataplane,
  HOT,
  meshService,
  meshWideTimeout,
  requestTimeout,
  serviceName,
  serviceRef,
  type Mesh,
  type Resource,
} from "./meshes.ts";

/** One change, and how the load generator knows that it has arrived: exactly so many resources have gained the marker. */
export interface Step {
  name: string;
  apply: Resource[];
  marker: Buffer;
  receipts: number;
}

/** A further Dataplane of the service comes, or moves to an address that nothing has had. */
function endpointStep(name: string, app: string, address: string, receipts: number): Step {
  // With its length in front, so that no longer address matches.
  const marker = Buffer.from(String.fromCharCode(address.length) + address);
  return { name, apply: [dataplane(`${app}-extra`, app, address)], marker, receipts };
}

/** A request timeout that the routes do not have yet. */
function timeoutStep(name: string, index: number, policy: (duration: string) => Resource, receipts: number): Step {
  // Under 128, so that it takes one byte. The marker is `RouteAction.timeout`, as it is encoded.
  const seconds = 20 + (index % 101);
  return { name, apply: [policy(`${seconds}s`)], marker: Buffer.from([0x42, 2, 0x08, seconds]), receipts };
}

export const hotStep = ({ proxies }: Mesh, index: number): Step =>
  endpointStep(`hot-${index}`, HOT, addressOf(3, index), proxies.length);

export function serviceStep({ calls, services, proxies }: Mesh, index: number, service = index % services): Step {
  const callers = calls === services ? proxies.length : 40;
  return endpointStep(`service-${index}`, serviceName(service), addressOf(4, index), callers);
}

/** A new request timeout for the whole mesh, which changes every outbound's routes. */
export const policyStep = ({ proxies, calls }: Mesh, index: number): Step =>
  timeoutStep(`policy-${index}`, index, meshWideTimeout, proxies.length * calls);

/** A new service with one endpoint, for which every proxy gets a cluster, endpoints, a listener, routes and a shard of names. */
export function addServiceStep({ proxies }: Mesh, index: number): Step {
  const name = `added-${String(index).padStart(4, "0")}`;
  const apply = [meshService(name), dataplane(`${name}-0`, name, addressOf(5, index))];
  return { name, apply, marker: Buffer.from(name), receipts: 5 * proxies.length };
}

/** A new policy for one proxy's calls to one service. It changes so little that any cost for the other proxies shows. */
export function bystanderStep({ proxies, services }: Mesh, index: number): Step {
  const name = `bystander-${index}`;
  const selects = { kind: "Dataplane", name: proxies[index % proxies.length]!.id.replace("default.", "") };
  const target = serviceRef(serviceName(index % services));
  return timeoutStep(name, index, (duration) => requestTimeout(name, target, duration, selects), 1);
}

/** An edit of a policy that selects every proxy. Of the service's three callers, one overrides it. */
export function policyEditStep({ services }: Mesh, index: number): Step {
  const app = serviceName(index % services);
  const policy = (duration: string) => requestTimeout(`callers-of-${app}`, serviceRef(app), duration);
  return timeoutStep(`edit-${index}`, index, policy, 2);
}
