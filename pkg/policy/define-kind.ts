import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { KindPlugin } from "../context/tables/custom.ts";
import { KUMA_GUARD_KINDS } from "../model/kinds/index.ts";
import type { Kind } from "../model/resource.ts";
import { isObject } from "../util/plain.ts";
import { plainData } from "../util/results.ts";
import { checkKeys } from "./define.ts";

/**
 * Defines a kind of resource, which hooks, facts and programs read with `mesh.resource` and `mesh.resources`.
 * The schema's output must be plain JSON data, and an unknown field is an error. In Kubernetes form, the `apiVersion` is
 * `kuma.io/v1alpha1`. Two copies of a package may both define it, if their schemas have the same fields and types.
 *
 * @example
 * const serviceOwner = defineKind({ kind: "ServiceOwner", spec: z.object({ team: z.string() }) });
 * mesh.resource(serviceOwner, "orders")?.spec.team;
 */
export function defineKind<Spec>(definition: { kind: string; spec: z.ZodType<Spec> }): KindPlugin<Spec> {
  // With its plural ending, the name must fit the 63 characters that Kubernetes allows.
  if (!isObject(definition) || typeof definition.kind !== "string" || !/^[A-Z][A-Za-z\d]{0,59}$/.test(definition.kind))
    throw new TypeError(
      'a kind needs a name of up to 60 letters and digits, with a capital first; write defineKind({ kind: "ServiceOwner", spec })',
    );
  const { kind, spec } = definition;
  checkKeys(`kind ${kind}: `, definition, ["kind", "spec"]);
  if (!isObject(spec) || !("_zod" in spec))
    throw new TypeError(`kind ${kind} has no schema; set spec to a z.object({ ... })`);
  if (KUMA_GUARD_KINDS.has(kind))
    throw new TypeError(
      `kind ${kind}: Kuma's kind of that name guards traffic, and this would not; choose another name`,
    );
  return Object.freeze({ defines: "kind", kind, spec });
}

/** Every reader shares a spec, and only plain data can be frozen and compared. */
function checkedSpec(spec: unknown): unknown {
  if (spec === undefined) throw new TypeError("its result is undefined, but must be plain JSON data");
  return plainData(spec, "its result");
}

const shapeOf = ({ spec }: KindPlugin) =>
  (["input", "output"] as const).map((io) => z.toJSONSchema(spec, { io, unrepresentable: "any" }));

/** Two copies of a package define their kind twice. That is one kind, as long as both give it the same shape. */
export function customKinds(plugins: readonly KindPlugin[]): Kind[] {
  const byName = new Map<string, KindPlugin>();
  for (const plugin of plugins) {
    const first = byName.get(plugin.kind);
    if (!first) byName.set(plugin.kind, plugin);
    else if (!isDeepStrictEqual(shapeOf(first), shapeOf(plugin)))
      throw new TypeError(
        `the kind ${plugin.kind} is defined twice, with different schemas; install one version of its package, or rename one`,
      );
  }
  return Array.from(byName.values(), ({ kind, spec }) => ({
    name: kind,
    schema: z.pipe(spec, z.transform(checkedSpec)),
    isCustom: true,
  }));
}
