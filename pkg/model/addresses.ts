import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { z } from "zod";
import { INBOUND_UDP_PREFIXES, OUTBOUND_UDP } from "./capture.ts";
import { quoted } from "./diagnostic.ts";
import { canonicalIp } from "./fields.ts";

export type Family = "IPv4" | "IPv6";

export const familyOf = (address: string): Family => (address.includes(":") ? "IPv6" : "IPv4");

export const addressNumber = (address: string): bigint =>
  BigInt(`0x${Buffer.from(ipaddr.parse(address).toByteArray()).toString("hex")}`);

export function addressText(number: bigint, family: Family): string {
  const bytes = Buffer.from(number.toString(16).padStart(family === "IPv4" ? 8 : 32, "0"), "hex");
  return canonicalIp(ipaddr.fromByteArray([...bytes]).toString());
}

/** Where the capture rules send an inbound datagram for a port. */
export const inboundUdpAddress = (family: Family, port: number): string =>
  addressText(addressNumber(INBOUND_UDP_PREFIXES[family]) | BigInt(port), family);

/** Where they send an outbound datagram for a port of a virtual IP. */
export function outboundUdpSocket(virtualIp: string, port: number): { address: string; port: number } {
  const { keep, flip, shift } = OUTBOUND_UDP;
  const address = addressText(addressNumber(virtualIp) ^ BigInt((port & ~keep) << shift), "IPv4");
  return { address, port: (port & keep) ^ flip };
}

export interface Cidr {
  readonly address: string;
  readonly bits: number;
}

/** From `first` to `last`, both included. */
export interface AddressRange {
  readonly first: string;
  readonly last: string;
}

const widthOf = (address: string) => (familyOf(address) === "IPv4" ? 32 : 128);
const isAddress = (text: string) => isIP(text) !== 0 && !text.includes("%");

function parsedCidr(text: string): Cidr | undefined {
  const [, address = "", bits] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text.trim()) ?? [];
  if (!isAddress(address) || Number(bits ?? 0) > widthOf(address)) return undefined;
  const spare = BigInt(bits === undefined ? 0 : widthOf(address) - Number(bits));
  return {
    address: addressText((addressNumber(address) >> spare) << spare, familyOf(address)),
    bits: widthOf(address) - Number(spare),
  };
}

function parsedRange(text: string): AddressRange | undefined {
  const [first = "", last, extra] = text.split("-").map((part) => part.trim());
  if (last !== undefined) {
    const sound =
      extra === undefined &&
      isAddress(first) &&
      isAddress(last) &&
      familyOf(first) === familyOf(last) &&
      addressNumber(first) <= addressNumber(last);
    return sound ? { first: canonicalIp(first), last: canonicalIp(last) } : undefined;
  }
  const block = parsedCidr(text);
  if (!block) return undefined;
  const [start, size, family] = [
    addressNumber(block.address),
    1n << BigInt(widthOf(block.address) - block.bits),
    familyOf(block.address),
  ];
  // A network's own address, and IPv4's broadcast address, are not for hosts.
  const [head, tail] = size <= 2n ? [0n, 0n] : [1n, family === "IPv4" ? 1n : 0n];
  return { first: addressText(start + head, family), last: addressText(start + size - 1n - tail, family) };
}

function parsedBy<T>(parse: (text: string) => T | undefined, problem: string) {
  return z.string().transform((text, context) => {
    const parsed = parse(text);
    if (parsed) return parsed;
    context.addIssue(`${quoted(text)} ${problem}`);
    return z.NEVER;
  });
}

export const cidr = parsedBy(parsedCidr, "is not a CIDR block; write it like 10.0.0.0/8 or fd00::/64");

export const addressRange = parsedBy(
  parsedRange,
  "is not a range of addresses; write it like 10.0.8.0/24, 10.0.8.5 or 10.0.8.5-10.0.8.9",
);
