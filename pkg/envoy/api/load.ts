// Puts together the API that we check and encode against: ours, then that of the user's Envoy, then plugins' protos.
import protobuf from "protobufjs";
import { descriptor } from "../generated/descriptor.ts";
import { declarationsIn } from "./descriptor-set.ts";
import { mergeDeclarations, type Declaration } from "./merge.ts";
import { keepOptions } from "./options.ts";

/** What adds to the API that we ship. Each `label` says in an error where the fault lies. */
export interface Additions {
  readonly descriptorSet?: { readonly label: string; readonly bytes: Uint8Array } | undefined;
  readonly protos: readonly { readonly label: string; readonly sources: readonly string[] }[];
}

export const API_FIX = 'give a descriptor set, such as the file that "meshloom envoy-api" makes of an Envoy binary';
const PROTOS_FIX = "declare fields as Envoy does, and give the text of each import that Envoy's API lacks";

/** Has whatever the work throws say where the fault lies, and how to mend it. */
export function blaming<T>(label: string, fix: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw new TypeError(`${label}: ${error instanceof Error ? error.message : String(error)}; ${fix}`, {
      cause: error,
    });
  }
}

function parsedSource(source: string): Declaration {
  const { root } = protobuf.parse(source);
  keepOptions(root);
  return root.toJSON();
}

function tidy(object: protobuf.ReflectionObject): void {
  // protobufjs joins a full name afresh each time, and its JSON reader asks for one at every field.
  Object.defineProperty(object, "fullName", { value: object.fullName });
  if (!(object instanceof protobuf.Namespace)) return;
  // Resolving leaves 5 MB of lookups that nothing makes again.
  Reflect.set(object, "_lookupCache", {});
  object.nestedArray.forEach(tidy);
  if (object instanceof protobuf.Type) object.fieldsArray.forEach(tidy);
}

/** Throws a `TypeError` for an addition that cannot be read, or that clashes with what came before it. */
export function loadApi({ descriptorSet, protos }: Additions): protobuf.Root {
  const json: Declaration = JSON.parse(descriptor);
  const root = new protobuf.Root();
  const merge = (label: string, fix: string, overrides: boolean, read: () => Declaration[]) => {
    const checks = blaming(label, fix, () => mergeDeclarations(json, read(), overrides));
    return () => blaming(label, fix, () => checks.forEach((check) => check(root)));
  };
  const typeChecks = [
    descriptorSet && merge(descriptorSet.label, API_FIX, true, () => declarationsIn(descriptorSet.bytes, json)),
    ...protos.map(({ label, sources }) => merge(label, PROTOS_FIX, false, () => sources.map(parsedSource))),
  ];
  root.addJSON(json.nested!);
  for (const check of typeChecks) check?.();
  tidy(root.resolveAll());
  return root;
}
