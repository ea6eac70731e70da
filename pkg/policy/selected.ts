// The Dataplanes that a policy selects, and why there are none.
import { candidateDataplanes } from "../context/selection.ts";
import { resourcesOf, type Reader } from "../context/state.ts";
import { compareText, quoted } from "../model/diagnostic.ts";
import type { Labels } from "../model/fields.ts";
import { DATAPLANE, inboundTags, type Dataplane } from "../model/kinds/dataplane.ts";
import { suggestion } from "../model/nearest.ts";
import { refersTo, type TargetRef } from "../model/references.ts";
import { displayName, hasLabels, selectableLabels } from "../model/resource.ts";
import type { Policy } from "./kind.ts";
import { selectionMiss, wantedTags } from "./select.ts";

/** A superset of what the reference selects, from the indexes that a MeshService's selector uses. */
function* candidates(reader: Reader, policy: Policy, ref: TargetRef): Generator<Dataplane> {
  const by = (selector: object) => candidateDataplanes(reader, { ...policy, spec: { selector, ports: [] } });
  if (ref.kind === "Dataplane") {
    yield* by(ref.name === undefined ? { dataplaneLabels: { matchLabels: ref.labels } } : { dataplaneRef: ref });
    return;
  }
  const wanted = wantedTags(ref);
  yield* by({ dataplaneTags: wanted });
  // One with no inbounds goes by its labels, or by its gateway's tags, which no index holds.
  yield* by({ dataplaneLabels: { matchLabels: wanted } });
  yield* resourcesOf(reader, DATAPLANE).filter(({ spec }) => spec.gatewayTags);
}

/** Lazily, in no order, and perhaps more than once. */
export function* selectedDataplanes(reader: Reader, policy: Policy): Generator<Dataplane> {
  for (const dataplane of candidates(reader, policy, policy.spec.targetRef ?? { kind: "Mesh" }))
    if (selectionMiss(policy, dataplane) === undefined) yield dataplane;
}

function labelSets(dataplane: Dataplane, ref: TargetRef): Labels[] {
  const { inbounds, gatewayTags } = dataplane.spec;
  if (ref.kind === "Dataplane") return [selectableLabels(dataplane)];
  return inbounds.length > 0 ? inbounds.map((each) => inboundTags(dataplane, each)) : [gatewayTags ?? dataplane.labels];
}

/** What follows "selects no Dataplane". The nearest name takes a look at every Dataplane. */
export function selectorAdvice(reader: Reader, policy: Policy, ref: TargetRef): string {
  const wanted = ref.kind === "Dataplane" ? (ref.labels ?? {}) : wantedTags(ref);
  const isMeant = (dataplane: Dataplane) =>
    ref.kind === "Dataplane"
      ? refersTo(ref, policy, dataplane)
      : labelSets(dataplane, ref).some((set) => hasLabels(set, wanted));
  const [meant] = [...candidates(reader, policy, ref)].filter(isMeant).toSorted((a, b) => compareText(a.name, b.name));
  if (meant) return `, not even ${quoted(meant.name)}, since ${selectionMiss(policy, meant)}; correct the reference`;

  const dataplanes = resourcesOf(reader, DATAPLANE);
  if (ref.kind === "Dataplane" && ref.name !== undefined) {
    const names = dataplanes.map((each) => (displayName(each) === ref.name ? each.name : displayName(each)));
    return `; ${suggestion(ref.name, names, "check its name and namespace")}`;
  }
  const sets = dataplanes.flatMap((dataplane) => labelSets(dataplane, ref));
  const noun = ref.kind === "Dataplane" ? "label" : "tag";
  for (const [key, value] of Object.entries(wanted)) {
    const values = new Set(sets.flatMap((set) => (Object.hasOwn(set, key) ? (set[key] ?? []) : [])));
    const fix = "add it to one, or correct the reference";
    if (values.size === 0)
      return `, since none has the ${noun} ${quoted(key)}; ${suggestion(key, new Set(sets.flatMap(Object.keys)), fix)}`;
    if (!values.has(value)) return `, since none has ${quoted(value)} as its ${key}; ${suggestion(value, values, fix)}`;
  }
  return dataplanes.length > 0 ? `, since none has all those ${noun}s together; remove one` : "; add one";
}
