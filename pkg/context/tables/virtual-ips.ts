// The address at which a proxy with no `outbound` list reaches a service. It comes from a hash of the service's name,
// so every replica arrives at the same one, and the other services have a say only when their hashes collide.
import { contentHash } from "../../envoy/resource.ts";
import { compareText } from "../../model/diagnostic.ts";
import { indexed } from "../indexes.ts";
import type { Reader } from "../state.ts";
import { serviceId, type Service, type ServiceKind } from "../types.ts";

/** Kuma's ranges. Tagged services keep to the part of 240.0.0.0/4 that no other kind draws on. */
const FIRST_BYTES: Record<ServiceKind, number> = { Tag: 240, MeshService: 241, MeshExternalService: 242 };
/** A hash picks a block of this many addresses, which the services with that hash take in order of name. */
const BLOCK_SIZE = 4;

/** The services are split into this many shards, so that adding one disturbs only a few of the others' derivations. */
export const SHARDS = 64;

const blockOf = ({ name }: Service) => Number.parseInt(contentHash(name).slice(0, 6), 16) & -BLOCK_SIZE;
const blockTerm = (service: Service) => `addresses ${service.kind} ${blockOf(service)}`;
const shardTerm = (shard: number) => `shard ${shard}`;

export const addressTerms = (service: Service): string[] => [
  blockTerm(service),
  shardTerm((blockOf(service) / BLOCK_SIZE) % SHARDS),
];

/** In order of id. */
export const servicesInShard = (reader: Reader, shard: number): Service[] =>
  [...indexed(reader, shardTerm(shard))].toSorted().flatMap((id) => reader.get("services", id) ?? []);

/** By id, with generated services last, so that a label never moves another service's address. */
function servicesInBlock(reader: Reader, service: Service): string[] {
  const generated = (id: string) => Number(reader.get("services", id)?.isGenerated === true);
  return [...indexed(reader, blockTerm(service))].toSorted((a, b) => generated(a) - generated(b) || compareText(a, b));
}

/** Nothing, if other services have filled its block. */
export function virtualIpOf(reader: Reader, service: Service): string | undefined {
  const place = servicesInBlock(reader, service).indexOf(serviceId(service.kind, service.name));
  const host = blockOf(service) + place;
  return place < BLOCK_SIZE
    ? [FIRST_BYTES[service.kind], host >> 16, (host >> 8) & 255, host & 255].join(".")
    : undefined;
}
