// Discovery messages are read and written by hand: responses are joined from shared bytes,
// and a request is mostly a list of names that has not changed since the last one.
import { hash } from "node:crypto";
import protobuf from "protobufjs";
import type { EncodedResource } from "../envoy/resource.ts";
import { MESSAGE_NAMES, perType, RESOURCE_TYPES, typeUrl, type ResourceType } from "../envoy/types.ts";
import { NONE } from "../util/lists.ts";
import { WeakCache } from "../util/weak-cache.ts";
import { Claims } from "./claims.ts";
import type { XdsMode, Request, Response } from "./protocol.ts";

export interface WireRequest extends Request {
  typeUrl: string;
  node?: Uint8Array;
  claims?: Claims | undefined;
}

export const TYPES_BY_URL: ReadonlyMap<string, ResourceType> = new Map(
  RESOURCE_TYPES.map((type) => [typeUrl(MESSAGE_NAMES[type]), type]),
);

const tag = (field: number) => (field << 3) | 2;

/** A reader that stands at the field's content, if the message has the field. */
function seek(message: Uint8Array, field: number): protobuf.Reader | undefined {
  const reader = protobuf.Reader.create(message);
  while (reader.pos < reader.len) {
    const key = reader.uint32();
    if (key === tag(field)) return reader;
    reader.skipType(key & 7);
  }
  return undefined;
}

/** One field of a message that is itself a message or bytes. It is empty if unset. */
export const bytesField = (message: Uint8Array, field: number): Uint8Array =>
  seek(message, field)?.bytes() ?? new Uint8Array();

/** One string field of a message, or "" if it is unset. */
export const stringField = (message: Uint8Array, field: number): string => seek(message, field)?.string() ?? "";

const LONG_REQUEST_BYTES = 4096;

/** Unless `inFull`, a long request, or one that lists what the client holds, has `claims` in place of its names and versions. */
export function deltaRequest(bytes: Buffer, inFull = false): WireRequest {
  const subscribe: string[] = [];
  const unsubscribe: string[] = [];
  const request: WireRequest = { typeUrl: "", nonce: "", subscribe, unsubscribe };
  const reader = protobuf.Reader.create(bytes);
  const isSummed = !inFull && (bytes.length > LONG_REQUEST_BYTES || seek(bytes, 5));
  while (reader.pos < reader.len) {
    const key = reader.uint32();
    if (key === tag(1)) request.node = reader.bytes();
    else if (key === tag(2)) request.typeUrl = reader.string();
    else if (isSummed && (key === tag(3) || key === tag(5))) {
      const [claims, length] = [(request.claims ??= new Claims()), reader.uint32()];
      const end = reader.skip(length).pos;
      if (key === tag(3)) claims.addName(bytes, end - length, end);
      else claims.addVersion(bytes, end);
    } else if (key === tag(3)) subscribe.push(reader.string());
    else if (key === tag(4)) unsubscribe.push(reader.string());
    else if (key === tag(5)) {
      const pair = reader.bytes();
      (request.versions ??= new Map()).set(stringField(pair, 1), stringField(pair, 2));
    } else if (key === tag(6)) request.nonce = reader.string();
    else if (key === tag(7)) request.error = stringField(reader.bytes(), 2);
    else reader.skipType(key & 7);
  }
  if (request.claims?.hasVersions ?? request.versions) request.resumes = true;
  return request;
}

/** The names of a state-of-the-world request, with the bytes that they were read from. */
interface NameList {
  readonly raw: Buffer;
  readonly names: readonly string[];
  readonly claims: Claims;
}

/** By a hash of their bytes, so that streams that ask for the same names share one list. */
const nameLists = new WeakCache<NameList>();

function readNames(reader: protobuf.Reader, bytes: Buffer, start: number): NameList {
  reader.skipType(2);
  while (bytes[reader.pos] === tag(3)) reader.skip(1).skipType(2);
  const field = bytes.subarray(start, reader.pos);
  return nameLists.get(hash("sha256", field, "base64"), () => {
    const names: string[] = [];
    const items = protobuf.Reader.create(field);
    const claims = new Claims();
    while (items.pos < items.len && items.uint32() === tag(3)) {
      names.push(items.string());
      claims.addName(field, items.pos - Buffer.byteLength(names.at(-1)!), items.pos);
    }
    // A copy of its own, since a slice would keep the whole request alive.
    const raw = Buffer.allocUnsafeSlow(field.length);
    field.copy(raw);
    return { raw, names, claims };
  });
}

/** Reads one stream's state-of-the-world requests. A repeated list of names comes back as the same array, undecoded. */
export function sotwReader(): (bytes: Buffer) => WireRequest {
  const lastLists = new Map<string, NameList>();

  return (bytes) => {
    const request: WireRequest = { typeUrl: "", nonce: "", names: NONE };
    const reader = protobuf.Reader.create(bytes);
    const lists: NameList[] = [];
    while (reader.pos < reader.len) {
      const start = reader.pos;
      const key = reader.uint32();
      if (key === tag(1)) request.resumes = (request.version = reader.string()) !== "";
      else if (key === tag(2)) request.node = reader.bytes();
      else if (key === tag(4)) request.typeUrl = reader.string();
      else if (key === tag(5)) request.nonce = reader.string();
      else if (key === tag(6)) request.error = stringField(reader.bytes(), 2);
      else if (key !== tag(3)) reader.skipType(key & 7);
      else {
        let known: NameList | undefined;
        for (const last of lastLists.values()) {
          const end = start + last.raw.length;
          if (end <= bytes.length && bytes[end] !== tag(3) && last.raw.compare(bytes, start, end) === 0) known = last;
        }
        if (known) reader.pos = start + known.raw.length;
        lists.push(known ?? readNames(reader, bytes, start));
      }
    }
    const [list] = lists;
    if (!list) return request;
    if (TYPES_BY_URL.has(request.typeUrl)) lastLists.set(request.typeUrl, list);
    // Protobuf allows other fields between the items of a list.
    request.names = lists.length === 1 ? list.names : lists.flatMap(({ names }) => names);
    if (lists.length === 1) request.claims = list.claims;
    return request;
  };
}

const TYPE_FIELDS = perType((type) =>
  Buffer.from(protobuf.Writer.create().uint32(tag(4)).string(typeUrl(MESSAGE_NAMES[type])).finish()),
);

/** For our own versions and nonces, which are ASCII and shorter than 128. Returns where the field ends. */
function writeShort(bytes: Buffer, at: number, field: number, text: string): number {
  bytes[at++] = tag(field);
  bytes[at++] = text.length;
  for (let index = 0; index < text.length; index++) bytes[at++] = text.charCodeAt(index);
  return at;
}

// Node pools only buffers of under 4 KB, and making any other takes longer than filling it.
const SLAB_BYTES = 128 * 1024;
let [slab, slabUsed] = [Buffer.alloc(0), 0];

function carved(size: number): Buffer {
  if (size > SLAB_BYTES / 4) return Buffer.allocUnsafeSlow(size);
  if (slabUsed + size > slab.length) [slab, slabUsed] = [Buffer.allocUnsafeSlow(SLAB_BYTES), 0];
  return slab.subarray(slabUsed, (slabUsed += size));
}

const removal = (name: string) => protobuf.Writer.create().uint32(tag(6)).string(name).finish();

/** A long list of resources, as it was last joined for each type and mode. */
const lastJoined = new Map<string, WeakRef<{ resources: readonly EncodedResource[]; bytes: Buffer }>>();
const WORTH_SHARING = 32;

/** Proxies that share a layer are sent lists that begin alike, so most of a response is copied from the last in one step. */
export function responseBytes(mode: XdsMode, { type, version, nonce, resources, removed }: Response): Buffer {
  const startOf = ({ sotwAt }: EncodedResource) => (mode === "delta" ? 0 : sotwAt);
  const tail = removed.length === 0 ? TYPE_FIELDS[type] : Buffer.concat([TYPE_FIELDS[type], ...removed.map(removal)]);
  const last = resources.length < WORTH_SHARING ? undefined : lastJoined.get(mode + type)?.deref();
  let [size, shared, sharedSize] = [0, 0, 0];
  for (let index = 0; index < resources.length; index++) {
    const resource = resources[index]!;
    size += resource.wire.length - startOf(resource);
    if (index === shared && last?.resources[index] === resource) [shared, sharedSize] = [index + 1, size];
  }
  const bytes = carved(size + version.length + nonce.length + 4 + tail.length);
  let at = last?.bytes.copy(bytes, 0, 0, sharedSize) ?? 0;
  for (let index = shared; index < resources.length; index++)
    at += bytes.write(resources[index]!.wire.slice(startOf(resources[index]!)), at, "latin1");
  bytes.set(tail, writeShort(bytes, writeShort(bytes, at, 1, version), 5, nonce));
  if (resources.length >= WORTH_SHARING) lastJoined.set(mode + type, new WeakRef({ resources, bytes }));
  return bytes;
}
