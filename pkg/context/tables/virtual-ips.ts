// The addresses at which a transparent proxy reaches a service. Its virtual IP comes from a hash of its name, so replicas
// and offline commands arrive at the same one. Where hashes collide, `controllers/virtual-ips.ts` says who came first.
import { contentHash } from "../../envoy/resource.ts";
import { compareText } from "../../model/diagnostic.ts";
import { ADDRESS_BLOCK } from "../../model/kinds/names.ts";
import { NONE } from "../../util/lists.ts";
import { indexed } from "../indexes.ts";
import { resourceOf, type Reader } from "../state.ts";
import { serviceId, splitServiceId, type Service, type ServiceKind } from "../types.ts";

/** Kuma's ranges. Tagged services keep to the part of 240.0.0.0/4 that no other kind draws on. */
const FIRST_BYTES: Record<ServiceKind, number> = { Tag: 240, MeshService: 241, MeshExternalService: 242 };
/** A hash picks a block of this many addresses, for the services with that hash to share out. */
export const BLOCK_SIZE = 4;

/** The services are split into this many shards, so that adding one disturbs only a few of the others' derivations. */
export const SHARDS = 64;

function addressAt(id: string, place: number): string {
  const [kind, name] = splitServiceId(id);
  const host = (Number.parseInt(contentHash(name).slice(0, 6), 16) & -BLOCK_SIZE) + place;
  return [FIRST_BYTES[kind], host >> 16, (host >> 8) & 255, host & 255].join(".");
}

/** A block is known by its first address. */
export const blockOf = (id: string): string => addressAt(id, 0);
export const shardOf = (block: string): number => (Number(block.split(".")[3]) / BLOCK_SIZE) % SHARDS;

const blockTerm = (block: string) => `addresses ${block}`;
const shardTerm = (shard: number) => `shard ${shard}`;
const clusterIpTerm = (address: string) => `cluster IP ${address}`;

export function addressTerms({ kind, name, clusterIps = NONE }: Service): string[] {
  const block = blockOf(serviceId(kind, name));
  return [blockTerm(block), shardTerm(shardOf(block)), ...clusterIps.map(clusterIpTerm)];
}

/** In order of id. */
export const servicesInShard = (reader: Reader, shard: number): Service[] =>
  [...indexed(reader, shardTerm(shard))].toSorted().flatMap((id) => reader.get("services", id) ?? []);

/** Their ids in order, with generated services last, so that a label never takes another service's address. */
export function servicesInBlock(reader: Reader, block: string): string[] {
  const generated = (id: string) => Number(reader.get("services", id)?.isGenerated === true);
  return [...indexed(reader, blockTerm(block))].toSorted((a, b) => generated(a) - generated(b) || compareText(a, b));
}

/** The id of the first of the Kubernetes Services that have the address. */
export const clusterIpOwner = (reader: Reader, address: string): string | undefined =>
  [...indexed(reader, clusterIpTerm(address))].toSorted()[0];

/** Nothing, if other services have filled its block, or one has the address as its cluster IP. */
export function virtualIpOf(reader: Reader, { kind, name }: Service): string | undefined {
  const id = serviceId(kind, name);
  const block = blockOf(id);
  const place = (resourceOf(reader, ADDRESS_BLOCK, block)?.spec ?? servicesInBlock(reader, block)).indexOf(id);
  const address = place >= 0 && place < BLOCK_SIZE ? addressAt(id, place) : undefined;
  return address && clusterIpOwner(reader, address) === undefined ? address : undefined;
}

/** Its virtual IP, and then a Kubernetes Service's cluster IPs. No other service of the mesh has any of them. */
export function addressesOf(reader: Reader, service: Service): string[] {
  const id = serviceId(service.kind, service.name);
  const clusterIps = service.clusterIps?.filter((address) => clusterIpOwner(reader, address) === id);
  return [virtualIpOf(reader, service) ?? [], clusterIps ?? []].flat();
}
