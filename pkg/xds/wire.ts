// Discovery messages are read and written by hand: responses are joined from shared bytes,
// and a request is mostly a list of names that has not changed since the last one.
import protobuf from "protobufjs";
import type { EncodedResource } from "../envoy/resource.ts";
import { MESSAGE_NAMES, perType, RESOURCE_TYPES, typeUrl, type ResourceType } from "../envoy/types.ts";
import type { Mode, Request, Response } from "./protocol.ts";

export interface WireRequest extends Request {
  typeUrl: string;
  node?: Uint8Array;
}

export const TYPES_BY_URL: ReadonlyMap<string, ResourceType> = new Map(
  RESOURCE_TYPES.map((type) => [typeUrl(MESSAGE_NAMES[type]), type]),
);

const tag = (field: number) => (field << 3) | 2;

/** One string field of a message, or "" if it is unset. */
export function stringField(message: Uint8Array, field: number): string {
  const reader = protobuf.Reader.create(message);
  while (reader.pos < reader.len) {
    const key = reader.uint32();
    if (key === tag(field)) return reader.string();
    reader.skipType(key & 7);
  }
  return "";
}

export function deltaRequest(bytes: Buffer): WireRequest {
  const subscribe: string[] = [];
  const unsubscribe: string[] = [];
  const request: WireRequest = { typeUrl: "", nonce: "", subscribe, unsubscribe };
  const reader = protobuf.Reader.create(bytes);
  while (reader.pos < reader.len) {
    const key = reader.uint32();
    if (key === tag(1)) request.node = reader.bytes();
    else if (key === tag(2)) request.typeUrl = reader.string();
    else if (key === tag(3)) subscribe.push(reader.string());
    else if (key === tag(4)) unsubscribe.push(reader.string());
    else if (key === tag(5)) {
      const pair = reader.bytes();
      (request.versions ??= new Map()).set(stringField(pair, 1), stringField(pair, 2));
      request.resumes = true;
    } else if (key === tag(6)) request.nonce = reader.string();
    else if (key === tag(7)) request.error = stringField(reader.bytes(), 2);
    else reader.skipType(key & 7);
  }
  return request;
}

/** Reads one stream's state-of-the-world requests. A repeated list of names comes back as the same array, undecoded. */
export function sotwReader(): (bytes: Buffer) => WireRequest {
  const lastLists = new Map<string, { raw: Buffer; names: string[] }>();

  return (bytes) => {
    const request: WireRequest = { typeUrl: "", nonce: "", names: [] };
    const reader = protobuf.Reader.create(bytes);
    let list: { raw: Buffer; names: string[] } | undefined;
    let known = false;
    while (reader.pos < reader.len) {
      const start = reader.pos;
      const key = reader.uint32();
      if (key === tag(1)) request.resumes = (request.version = reader.string()) !== "";
      else if (key === tag(2)) request.node = reader.bytes();
      else if (key === tag(4)) request.typeUrl = reader.string();
      else if (key === tag(5)) request.nonce = reader.string();
      else if (key === tag(6)) request.error = stringField(reader.bytes(), 2);
      else if (key !== tag(3)) reader.skipType(key & 7);
      else if (list) list = { raw: Buffer.alloc(0), names: [...list.names, reader.string()] };
      else {
        for (const last of lastLists.values()) {
          const end = start + last.raw.length;
          if (end <= bytes.length && bytes[end] !== tag(3) && last.raw.compare(bytes, start, end) === 0) list = last;
        }
        known = list !== undefined;
        if (list) reader.pos = start + list.raw.length;
        else {
          const names = [reader.string()];
          while (bytes[reader.pos] === tag(3)) names.push(reader.skip(1).string());
          const raw = Buffer.allocUnsafeSlow(reader.pos - start);
          bytes.copy(raw, 0, start);
          list = { raw, names };
        }
      }
    }
    if (!list) return request;
    if (!known && list.raw.length > 0 && TYPES_BY_URL.has(request.typeUrl)) lastLists.set(request.typeUrl, list);
    request.names = list.names;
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

const deltaWire = (resource: EncodedResource) => resource.wire;
const sotwWire = (resource: EncodedResource) => resource.sotwWire;
const removal = (name: string) => protobuf.Writer.create().uint32(tag(6)).string(name).finish();

export function responseBytes(mode: Mode, { type, version, nonce, resources, removed }: Response): Buffer {
  const wireOf = mode === "delta" ? deltaWire : sotwWire;
  const tail = removed.length === 0 ? TYPE_FIELDS[type] : Buffer.concat([TYPE_FIELDS[type], ...removed.map(removal)]);
  let size = version.length + nonce.length + 4 + tail.length;
  for (const resource of resources) size += wireOf(resource).length;
  const bytes = carved(size);
  let at = writeShort(bytes, writeShort(bytes, 0, 1, version), 5, nonce);
  for (const resource of resources) {
    bytes.set(wireOf(resource), at);
    at += wireOf(resource).length;
  }
  bytes.set(tail, at);
  return bytes;
}
