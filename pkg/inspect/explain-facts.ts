import { withKeysHidden } from "../envoy/redact.ts";
import type { ConfigNode } from "../generate/proxies/config-node.ts";
import { compareText } from "../model/diagnostic.ts";

/** A fact that a hook read. */
export interface FactExplanation {
  /** The policy whose hook read it. */
  kind: string;
  fact: string;
  /** Absent for a fact without a key. */
  key?: unknown;
  /** Absent if the fact failed, or its result is too long to repeat for every outbound. */
  value?: unknown;
  /** Why there is no `value`. */
  omitted?: string;
}

const VALUE_LENGTH_AT_MOST = 2000;

/** The facts that hooks read while the nodes were built in a preview, each once. */
export function factsRead(nodes: readonly ConfigNode[] = []): FactExplanation[] {
  const reads = new Map(
    nodes.flatMap(({ built }) => built.facts ?? []).map((each) => [each.kind + each.query.id, each]),
  );
  const explained = Array.from(reads.values(), ({ kind, query: { fact, key }, outcome: { value, error } }) => {
    const isLong = (JSON.stringify(value)?.length ?? 0) > VALUE_LENGTH_AT_MOST;
    const omitted = error?.message ?? (isLong ? `over ${VALUE_LENGTH_AT_MOST} characters of JSON` : undefined);
    return { kind, fact: fact.name, ...(key !== undefined && { key }), ...(omitted ? { omitted } : { value }) };
  });
  return withKeysHidden(explained.toSorted((a, b) => compareText(a.kind, b.kind) || compareText(a.fact, b.fact)));
}
