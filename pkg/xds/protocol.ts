import type { EncodedResource } from "../envoy/resource.ts";
import type { ResourceType } from "../envoy/types.ts";

export type XdsMode = "sotw" | "delta";

/** A discovery request of either mode. */
export interface Request {
  nonce: string;
  /** Present, even if empty, in a NACK. */
  error?: string;
  /** The client says that it already holds resources of this type. */
  resumes?: boolean;
  /** State of the world: the version that the client last accepted. */
  version?: string;
  /** State of the world: every name that the client wants. */
  names?: readonly string[];
  subscribe?: readonly string[];
  unsubscribe?: readonly string[];
  /** Delta: what the client holds from an earlier stream. */
  versions?: Map<string, string>;
  /** In place of `subscribe` and `versions`: it asks for exactly what it should have, and holds that already. */
  inStep?: boolean;
  /** In place of `subscribe`: it has nothing yet, and names exactly what it should have. */
  namesAll?: boolean;
}

export interface Response {
  type: ResourceType;
  version: string;
  nonce: string;
  resources: EncodedResource[];
  removed: string[];
}

/** A client's refusal of a response. */
export interface Rejection {
  type: ResourceType;
  nonce: string;
  /** The client's own words. */
  message: string;
  /** The resources that the message names, or else all that the response changed. */
  names: string[];
  /** What they were made from, which the server's owner may fill in. */
  sources?: string[];
}

export type SyncStatus = "NOT_SENT" | "STALE" | "SYNCED" | "ERROR";

/** Only for these types does a client that names nothing want everything. */
export const hasWildcard = (type: ResourceType): boolean => type === "listeners" || type === "clusters";
