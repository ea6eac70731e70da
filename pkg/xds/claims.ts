// A client lists every name that it wants, and when it returns, every version that it holds, in no fixed order. Decoding
// thousands of them for each of thousands of clients costs more than sending everything, so sums are compared instead.
import { wrappedDigest, type EncodedResource } from "../envoy/resource.ts";
import type { ResourceType } from "../envoy/types.ts";
import type { Layer } from "./layer.ts";
import { hasWildcard, type Request } from "./protocol.ts";
import type { Subscription } from "./session/subscription.ts";

const VERSION_LENGTH = 16;
const DIGEST_LENGTH = 12;
const HEX_VALUES = Float64Array.from({ length: 256 }, (_, code) =>
  "0123456789abcdef".indexOf(String.fromCharCode(code)),
).map((value) => (value < 0 ? Number.NaN : value));

/** FNV-1a. It need not withstand a forger, who would only be keeping itself out of date. */
function nameHash(bytes: Uint8Array, start = 0, end = bytes.length): number {
  let hash = 0x81_1c_9d_c5 | 0;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ bytes[at]!, 0x01_00_01_93);
  return hash >>> 0;
}

const nameSums = new WeakMap<Layer, number>();
const weighName = ({ name }: EncodedResource) => nameHash(Buffer.from(name));

/** What a request subscribes to and says that the client holds. */
export class Claims {
  #names = 0;
  #nameSum = 0;
  #versions = 0;
  #digest = 0;

  addName(bytes: Uint8Array, start: number, end: number): void {
    this.#names++;
    this.#nameSum = wrappedDigest(this.#nameSum + nameHash(bytes, start, end));
  }

  /** Takes a map entry, which ends with the version. Its name is left out, since a version is a hash of that too. */
  addVersion(bytes: Uint8Array, end: number): void {
    const start = end - VERSION_LENGTH;
    let digest = bytes[start - 1] === VERSION_LENGTH ? 0 : Number.NaN;
    for (let at = start; at < start + DIGEST_LENGTH; at++) digest = digest * 16 + HEX_VALUES[bytes[at]!]!;
    this.#versions++;
    this.#digest = wrappedDigest(this.#digest + digest);
  }

  get hasVersions(): boolean {
    return this.#versions > 0;
  }

  /** What can stand for the request's names and versions, if they are just those that a new client should have. */
  summary({ type, blank, desired }: Subscription, resumes = false): Pick<Request, "namesAll" | "inStep"> | undefined {
    if (!blank) return undefined;
    if (!resumes) return this.#namesAll(desired) ? { namesAll: true } : undefined;
    return this.hasVersions && this.#holdsAll(type, desired) ? { inStep: true } : undefined;
  }

  /** Whether the client names each resource of the layer, and no other. */
  #namesAll(layer: Layer): boolean {
    return this.#names > 0 && this.#names === layer.size && this.#nameSum === layer.sum(weighName, nameSums);
  }

  /** Whether the client asks for all of the layer and nothing else, and has the same version of each. */
  #holdsAll(type: ResourceType, layer: Layer): boolean {
    if (this.#versions !== layer.size || this.#digest !== layer.digest) return false;
    if (!hasWildcard(type)) return this.#namesAll(layer);
    return this.#names === 0 || (this.#names === 1 && this.#nameSum === nameHash(Buffer.from("*")));
  }
}
