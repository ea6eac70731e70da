import { hash } from "node:crypto";
import type protobuf from "protobufjs";
import protojson from "protobufjs/ext/protojson.js";
import { WeakCache } from "../util/weak-cache.ts";
import { readDescriptorSet, type EnvoyApi } from "./api/descriptor-set.ts";
import { API_FIX, blaming, loadApi, type Additions } from "./api/load.ts";
import { createChecker, EnvoyConfigError, type Leniency, type References } from "./check.ts";
import { createDirectEncoder } from "./direct.ts";
import { redacted } from "./redact.ts";
import { withSensitiveHidden } from "./sensitive.ts";
import type { Message, Messages } from "./types.ts";

/** Turns Envoy's messages from proto3 JSON into bytes and back. */
export interface Codec {
  /** The message in canonical lowerCamelCase form. Throws `EnvoyConfigError` if Envoy's rules forbid it. */
  checked<Name extends keyof Messages>(name: Name, json: unknown, leniency?: Leniency): Message<Name>;
  /** Checks, then encodes. The bytes may share a pool with others: copy them to keep them. */
  encode<Name extends keyof Messages>(name: Name, json: Message<Name>): { bytes: Uint8Array; references: References };
  decode<Name extends keyof Messages>(name: Name, bytes: Uint8Array): Message<Name>;
  /** A copy that is safe to show: it has no private key, and no value that the protos mark as sensitive. */
  redacted<T>(name: keyof Messages, message: T): T;
  type(name: keyof Messages): protobuf.Type;
}

const API_HINT = " (if your Envoy has it, give that Envoy's API with --envoy-api, or envoyApi in code)";

function loadedCodec(additions: Additions): Codec {
  const root = loadApi(additions);
  const check = createChecker(root, additions.descriptorSet ? "" : API_HINT);
  const direct = createDirectEncoder(root);
  const types = new Map<string, protobuf.Type>();
  const type = (name: string) => types.get(name) ?? types.set(name, root.lookupType(`.${name}`)).get(name)!;

  function parsed(name: string, json: unknown, leniency?: Leniency) {
    const references: References = { clusters: [], routes: [], secrets: [] };
    const canonical: object = check(type(name), json, references, leniency);
    try {
      return { canonical, references, message: protojson.fromJson(type(name), canonical) };
    } catch (error) {
      throw new EnvoyConfigError("", error instanceof Error ? error.message : String(error));
    }
  }

  return {
    type,
    checked: (name, json, leniency) => parsed(name, json, leniency).canonical,
    encode(name, json) {
      const found: References = { clusters: [], routes: [], secrets: [] };
      const bytes = direct(type(name), json, found);
      if (bytes) return { bytes: Buffer.from(bytes), references: found };
      const { message, references } = parsed(name, json);
      return { bytes: type(name).encode(message).finish(), references };
    },
    decode: (name, bytes) => protojson.toJson(type(name), type(name).decode(bytes)),
    redacted: (name, message) => redacted(withSensitiveHidden(root, type(name), message) as typeof message),
  };
}

// Loading takes about 150 ms and the result never changes, so it is done once, on first use.
let standard: Codec | undefined;

/** `diff` and a plugin's tests load the same additions several times over. */
const extended = new WeakCache<Codec>();

/** A codec for Envoy's API as we ship it, with any further `.proto` sources, and the API of the user's own Envoy. */
export function codecFor(protos: Additions["protos"] = [], envoyApi?: EnvoyApi): Codec {
  if (protos.length === 0 && envoyApi === undefined) return (standard ??= loadedCodec({ protos }));
  const label = typeof envoyApi === "string" ? `the Envoy API ${envoyApi}` : "envoyApi";
  const bytes = envoyApi === undefined ? undefined : blaming(label, API_FIX, () => readDescriptorSet(envoyApi));
  const key = hash("sha256", JSON.stringify([protos, bytes && hash("sha256", bytes)]));
  return extended.get(key, () => loadedCodec({ protos, descriptorSet: bytes && { label, bytes } }));
}
