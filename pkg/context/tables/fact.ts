import type { Dataplane, DataplaneInbound } from "../../model/kinds/dataplane.ts";
import type { Resource } from "../../model/resource.ts";
import type { Reader, Rows } from "../state.ts";
import type { TlsMode } from "../types.ts";
import type { BackendProtocolRule } from "./balanced.ts";

/** What MeshTLS policies say of an inbound. They are matched a layer above this one. */
export type ModeOf = (reader: Reader, dataplane: Dataplane, inbound: DataplaneInbound) => TlsMode | undefined;

/** A row, or with no value the statement that there is none. */
export type Row = { [Table in keyof Rows]: readonly [Table, key: string, Rows[Table] | undefined] }[keyof Rows];

export interface MeshContextOptions {
  /** How a load-balanced Service's backend protocol is chosen. The default is `mixed-only`. */
  backendProtocol?: BackendProtocolRule | undefined;
  /** `false` ignores `trafficDistribution`. */
  zonalAffinity?: boolean | undefined;
}

/** What a fact is worked out from. Every read is recorded. */
export interface FactSources extends MeshContextOptions {
  readonly reader: Reader;
  /** What all meshes share: Kubernetes' EndpointSlices and Nodes. */
  readonly cluster: Reader;
  readonly modeOf?: ModeOf | undefined;
  /** Decides a port's protocol, unless that was last done on the same grounds. */
  readonly decideOnce: <T>(grounds: string, decide: () => T) => T;
}

export interface Derived {
  readonly rows: readonly Row[];
  /** The index terms under which the fact's key is to be found. */
  readonly terms?: readonly string[];
  /** What else it files in the index. No other key may file the same entry. */
  readonly entries?: readonly (readonly [term: string, item: string])[] | undefined;
}

/**
 * One of our own facts, such as the protocol map. As with a plugin's, each key is a derivation that records its reads.
 * Its keys are known, so it is derived with each snapshot and kept there as rows, which other facts read.
 */
export interface BuiltInFact {
  readonly name: string;
  /** The keys that exist because of the resource. */
  keysOf(resource: Resource): readonly string[];
  /** Nothing, if no resource gives that key any more. */
  derive(sources: FactSources, key: string): Derived | undefined;
}
