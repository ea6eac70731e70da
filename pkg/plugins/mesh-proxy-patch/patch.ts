import jsonPatch, { type Operation } from "fast-json-patch";
import { mergeMessage, type Cluster } from "../../policy/index.ts";
import { MESSAGES, type JsonPatch, type Subject, type Value } from "./conf.ts";

/** Envoy's JSON leaves out what is unset, so a path is made where one is written to, and may be absent for `remove`. */
function applyJsonPatch(target: object, { op, path, from, value }: JsonPatch): void {
  const has = (pointer: string) => {
    try {
      return jsonPatch.getValueByPointer(target, pointer) !== undefined;
    } catch {
      return false;
    }
  };
  if (op === "remove" && !has(path)) return;
  const steps = path.split("/");
  for (let depth = 2; depth < steps.length; depth++) {
    const parent = steps.slice(0, depth).join("/");
    const empty = /^(\d+|-)$/.test(steps[depth] ?? "") ? [] : {};
    if (!has(parent)) jsonPatch.applyOperation(target, { op: "add", path: parent, value: empty }, true);
  }
  const operation = { op: op === "replace" && !has(path) ? "add" : op, path, from, value: structuredClone(value) };
  jsonPatch.applyOperation(target, operation as Operation, true);
}

/** Envoy reads only the first thresholds of a priority, so appended ones would have no effect. */
export function foldThresholds({ circuitBreakers: breakers }: Cluster): void {
  if (!breakers?.thresholds) return;
  const byPriority = new Map<string, object>();
  for (const each of breakers.thresholds) {
    const priority = each.priority ?? "DEFAULT";
    byPriority.set(priority, { ...byPriority.get(priority), ...each });
  }
  breakers.thresholds = [...byPriority.values()];
}

const configOf = (value?: Value & Pick<Value<"httpFilter">, "typedConfig">): Record<string, unknown> | undefined =>
  value?.typedConfig;

export const INLINE_ROUTES =
  "a listener's routes are sent apart from it, so it has no routeConfig to patch (use a virtualHost modification)";

export function patch<Of extends Subject>(
  subject: Of,
  target: Value<Of>,
  { value, jsonPatches }: { value: Value<Of> | undefined; jsonPatches: readonly JsonPatch[] },
): void {
  // Parts of a draft may be frozen, or shared between its filters.
  Object.assign(target, JSON.parse(JSON.stringify(target)));
  const setsRoutes =
    configOf(value)?.routeConfig ?? jsonPatches.some(({ path }) => path.split("/")[1] === "routeConfig");
  if (configOf(target)?.rds && setsRoutes) throw new Error(INLINE_ROUTES);
  if (value) mergeMessage(MESSAGES[subject], target, value);
  for (const [index, each] of jsonPatches.entries()) {
    try {
      // As in Kuma, a filter's paths start at its configuration.
      applyJsonPatch(configOf(target) ?? target, each);
    } catch (error) {
      const [problem] = String(error instanceof Error ? error.message : error).split("\n");
      throw new Error(`${subject}.jsonPatches[${index}] cannot ${each.op} ${each.path} (${problem})`, { cause: error });
    }
  }
}
