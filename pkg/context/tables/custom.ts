// The resources of plugins' kinds, as plugins read them. They have a table of their own, so that a plugin cannot
// read a Secret by naming its kind, and so that an edit to an annotation wakes nobody.
import type { z } from "zod";
import type { Labels } from "../../model/fields.ts";
import { hasLabels, type Resource } from "../../model/resource.ts";
import { isObject } from "../../util/plain.ts";
import { selectorTerms, terms } from "../indexes.ts";
import type { Reader } from "../state.ts";
import type { CustomResource } from "../types.ts";

/** A kind of resource, as `defineKind` returns it. */
export interface KindPlugin<Spec = unknown> {
  readonly defines: "kind";
  readonly kind: string;
  readonly spec: z.ZodType<Spec>;
}

const family = (kind: string) => `custom ${kind}`;

export const customTerms = ({ kind, labels }: Resource): string[] => terms(family(kind), labels);

/** Kinds are told apart by name, so either of two copies of a package reads the same resources. */
function nameOf(plugin: KindPlugin): string {
  if (plugin?.defines !== "kind") throw new TypeError("mesh.resource and mesh.resources take a kind from defineKind");
  return plugin.kind;
}

export function customResource<Spec>(
  reader: Reader,
  plugin: KindPlugin<Spec>,
  name: string,
): CustomResource<Spec> | undefined {
  if (typeof name !== "string") throw new TypeError("mesh.resource takes a kind, and then the name of a resource");
  return reader.get("custom", `${nameOf(plugin)}/${name}`) as CustomResource<Spec> | undefined;
}

export function customResources<Spec>(
  reader: Reader,
  plugin: KindPlugin<Spec>,
  filter: { readonly labels?: Labels | undefined } = {},
): CustomResource<Spec>[] {
  // A mistake here would otherwise select everything.
  if (!isObject(filter) || Object.keys(filter).some((key) => key !== "labels") || !isObject(filter.labels ?? {}))
    throw new TypeError('mesh.resources takes a kind, and perhaps a filter like { labels: { tier: "gold" } }');
  const labels = (filter.labels ?? {}) as Labels;
  const [rarest, ...others] = selectorTerms(family(nameOf(plugin)), labels)
    .map((term) => reader.get("index", term))
    .toSorted((a, b) => (a?.size ?? 0) - (b?.size ?? 0));
  // Only those with every label are read, so that an edit to any other wakes nobody.
  return [...(rarest ?? [])]
    .filter((name) => others.every((names) => names?.has(name)))
    .toSorted()
    .flatMap((name) => customResource(reader, plugin, name) ?? [])
    .filter((resource) => hasLabels(resource.labels, labels));
}
