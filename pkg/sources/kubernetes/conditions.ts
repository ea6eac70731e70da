// The status of a policy, and of a Gateway API route. Each function gives a merge patch, or nothing if none is needed.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { indexed, term } from "../../context/indexes.ts";
import type { Reader } from "../../context/state.ts";
import { DATAPLANE_LABELS } from "../../context/tables/selection.ts";
import { fieldName, joinedMessages, type Diagnostic } from "../../model/diagnostic.ts";
import { BROKEN, LABELS } from "../../model/resource.ts";
import type { Policy } from "../../policy/kind.ts";
import { isShadow, reach } from "../../policy/match/select.ts";
import { attachments } from "../gateway-api/attachment.ts";
import { isRoute, writtenParents } from "../gateway-api/route.ts";
import { translatedRules, type Fault } from "../gateway-api/rules.ts";
import { isServiceParent } from "../gateway-api/schema.ts";
import type { ApiObject } from "./api.ts";

export const APPLIED = "Applied";
const CONTROLLER = "meshloom.io/mesh";
const LONGEST_MESSAGE = 2048;

/** What a status is worked out from. */
interface Subject {
  readonly object: ApiObject;
  readonly reader: Reader;
  /** `<kind>/<name>` in that mesh. */
  readonly id: string;
  readonly diagnostics: readonly Diagnostic[];
  /** Why a connected proxy lacks what was made from it, if one does. */
  readonly refusal: string | undefined;
}

type Condition = [type: string, status: "True" | "False" | "Unknown", reason: string, message: string];

const conditionList = z.array(z.record(z.string(), z.unknown())).catch([]);
const writtenStatus = z
  .object({ conditions: conditionList, parents: z.array(z.looseObject({ conditions: conditionList })).catch([]) })
  .catch({ conditions: [], parents: [] });

/** A condition keeps its time for as long as it keeps its status. */
function stamped({ metadata }: ApiObject, earlier: z.output<typeof conditionList>, condition: Condition) {
  const [type, status, reason, message] = condition;
  const since = earlier.find((each) => each.type === type && each.status === status)?.lastTransitionTime;
  return {
    type,
    status,
    reason,
    // Cutting it must not leave half a character, which the API server would store as something else.
    message: message.slice(0, LONGEST_MESSAGE).replaceAll(/\p{Cs}/gu, ""),
    observedGeneration: metadata.generation,
    lastTransitionTime: since ?? new Date().toISOString().replace(/\.\d+/, ""),
  };
}

/** Why the resource as written is not in force, and what is instead. */
function invalidity({ reader, id, diagnostics }: Subject): string | undefined {
  const errors = diagnostics.filter(({ severity }) => severity === "error");
  if (errors.length === 0) return undefined;
  if (reader.get("resources", `${BROKEN}/${id}`)) return `What it selects is closed. ${joinedMessages(errors)}`;
  return `${reader.get("resources", id) ? "An earlier version applies. " : ""}${joinedMessages(errors)}`;
}

function whetherApplied(subject: Subject): [isApplied: boolean, reason: string, message: string] {
  const { reader, id, diagnostics } = subject;
  const [policy, invalid] = [reader.get("resources", id) as Policy | undefined, invalidity(subject)];
  if (invalid !== undefined || !policy) return [false, "Invalid", invalid ?? ""];
  if (isShadow(policy)) return [false, "Shadow", `it has the label ${LABELS.effect}: shadow`];
  const at = (pattern: RegExp) =>
    diagnostics.filter(({ code, field }) => ["no-match", "not-found"].includes(code) && pattern.test(field ?? ""));
  const unselected = at(/^(mesh|spec\.targetRef)$/);
  if (unselected.length > 0) return [false, "NoProxySelected", joinedMessages(unselected)];
  if (policy.spec.targetRef?.kind === "MeshGateway") return [false, "NoProxySelected", joinedMessages(diagnostics)];
  const { namespace } = reach(policy);
  const [neighbour] = indexed(reader, term(DATAPLANE_LABELS, LABELS.namespace, namespace ?? ""));
  if (namespace !== undefined && neighbour === undefined)
    return [false, "NoProxySelected", "it reaches only its own namespace, which has no proxy in its mesh"];
  const [{ to = [], from, rules, default: own }, missed] = [policy.spec, at(/^spec\.to\[\d+\]\.targetRef$/)];
  if (missed.length === to.length && !from?.length && !rules?.length && own === undefined)
    return [false, "TargetNotFound", joinedMessages(missed)];
  if (subject.refusal) return [false, "Rejected", subject.refusal];
  return [true, diagnostics.length > 0 ? "AppliedWithWarnings" : APPLIED, joinedMessages(diagnostics)];
}

export function policyStatus(subject: Subject): object | undefined {
  const { conditions } = writtenStatus.parse(subject.object.status);
  const [isApplied, ...why] = whetherApplied(subject);
  const own = stamped(subject.object, conditions, [APPLIED, isApplied ? "True" : "False", ...why]);
  if (conditions.some((each) => isDeepStrictEqual(each, own))) return undefined;
  return { conditions: [...conditions.filter(({ type }) => type !== APPLIED), own] };
}

const saidOf = (faults: readonly Fault[]) =>
  joinedMessages(faults.map(({ path, message }) => ({ field: fieldName(["spec", ...path]), message })));

/** Gives the conditions of the parent at an index of `parentRefs`. */
function parentConditions(subject: Subject): (index: number) => Condition[] {
  const { reader, id, diagnostics } = subject;
  const route = reader.get("resources", id);
  // A warning that names no field is about the whole route.
  const whole = diagnostics.find((each) => each.code === "unsupported" && !each.field)?.message;
  const invalid = invalidity(subject) ?? whole;
  if (invalid !== undefined || !isRoute(route)) {
    return () => [
      ["Accepted", "False", "UnsupportedValue", invalid ?? ""],
      ["ResolvedRefs", "Unknown", "Pending", "the route is not accepted"],
    ];
  }
  const [parents, { faults }] = [attachments(reader, route), translatedRules(reader, route)];
  const unresolved = faults.filter(({ reason }) => reason !== "UnsupportedValue");
  const dropped = faults.filter(({ reason }) => reason === "UnsupportedValue");
  const reported = new Set([...faults, ...parents.flatMap(({ fault }) => fault ?? [])].map(({ message }) => message));
  const remarks = subject.refusal ?? joinedMessages(diagnostics.filter(({ message }) => !reported.has(message)));
  return (index) => {
    const { fault } = parents.find((each) => each.index === index) ?? {};
    const conditions: Condition[] = [
      fault ? ["Accepted", "False", fault.reason, saidOf([fault])] : ["Accepted", "True", "Accepted", remarks],
      ["ResolvedRefs", unresolved[0] ? "False" : "True", unresolved[0]?.reason ?? "ResolvedRefs", saidOf(unresolved)],
    ];
    // Gateway API asks for these first words.
    if (!fault && dropped.length > 0)
      conditions.push(["PartiallyInvalid", "True", "UnsupportedValue", `Dropped Rule: ${saidOf(dropped)}`]);
    return conditions;
  };
}

export const hasOurParents = ({ status }: ApiObject): boolean =>
  writtenStatus.parse(status).parents.some(({ controllerName }) => controllerName === CONTROLLER);

export function routeStatus(subject: Subject): object | undefined {
  const { object } = subject;
  const { parents } = writtenStatus.parse(object.status);
  const earlier = parents.filter(({ controllerName }) => controllerName === CONTROLLER);
  const conditionsAt = parentConditions(subject);
  const own = writtenParents(object).flatMap((parentRef, index) => {
    if (!isServiceParent(parentRef)) return [];
    const before = earlier.find((each) => isDeepStrictEqual(each.parentRef, parentRef))?.conditions ?? [];
    const conditions = conditionsAt(index).map((each) => stamped(object, before, each));
    return { parentRef, controllerName: CONTROLLER, conditions };
  });
  if (isDeepStrictEqual(own, earlier)) return undefined;
  return { parents: [...parents.filter((each) => !earlier.includes(each)), ...own] };
}
