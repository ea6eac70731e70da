// The checks of many resources share some of their work, such as an index of the Dataplanes.
import { isDeepStrictEqual } from "node:util";
import type { Reader } from "../../context/state.ts";
import { TrackedReader, type RowInputs } from "../../context/tracking.ts";
import type { Graph } from "../../incremental/graph.ts";
import { oncePer, remembered } from "./label-index.ts";

/** A mesh as it is now. What the checks share through it lasts from one revision to the next. */
export class CheckScope extends TrackedReader {
  readonly graph: Graph;

  constructor(mesh: string, graph: Graph, inputs: RowInputs, current: () => Reader) {
    super(mesh, inputs, current);
    this.graph = graph;
  }
}

const valuesOf = oncePer((_: Reader) => new Map<string, unknown>());

/** Computes a value again only when a row that it read has changed. The key must say all else that it depends on. */
export function cached<T>(reader: Reader, key: string, compute: () => T, equal?: (a: T, b: T) => boolean): T {
  // Any other reader is one snapshot, whose rows never change.
  if (!(reader instanceof CheckScope)) return remembered(valuesOf(reader), key, compute) as T;
  return reader.graph.read(reader.graph.derivation(`${reader.mesh} ${key}`, compute, equal));
}

/** The same for plain data, where an equal result leaves its readers alone. */
export const cachedData = <T>(reader: Reader, key: string, compute: () => T): T =>
  cached(reader, key, compute, isDeepStrictEqual);
