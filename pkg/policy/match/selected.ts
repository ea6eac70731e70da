// The Dataplanes that a selector picks, and why there are none.
import { indexed } from "../../context/indexes.ts";
import { resourceOf, type Reader } from "../../context/state.ts";
import { DATAPLANE_LABELS, likelyDataplane } from "../../context/tables/selection.ts";
import { quoted } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { DATAPLANE, inboundSection, inboundTags, type Dataplane } from "../../model/kinds/dataplane.ts";
import { shortlister, suggestion } from "../../model/nearest.ts";
import { refersTo, type TargetRef } from "../../model/references.ts";
import { displayName, LABELS, selectableLabels } from "../../model/resource.ts";
import { cached, cachedData } from "./check-scope.ts";
import { LabelIndex, oncePer } from "./label-index.ts";
import { reach, selectionMiss, wantedTags, type Selector } from "./select.ts";

/** One with no inbounds goes by its gateway's tags, or else by its labels. */
export function tagSets(dataplane: Dataplane): Labels[] {
  const { inbounds, gatewayTags } = dataplane.spec;
  return inbounds.length > 0 ? inbounds.map((each) => inboundTags(dataplane, each)) : [gatewayTags ?? dataplane.labels];
}

/** All that a reference can ask of a Dataplane. Its address and its health, which change often, are not part of it. */
const traitsOf = (dataplane: Dataplane) => ({
  name: dataplane.name,
  displayName: displayName(dataplane),
  labels: selectableLabels(dataplane),
  writtenLabels: dataplane.labels,
  tagSets: tagSets(dataplane),
  sections: dataplane.spec.inbounds.map(inboundSection),
});

type Traits = ReturnType<typeof traitsOf>;

const dataplaneOf = (reader: Reader, name: string) => resourceOf(reader, DATAPLANE, name)!;

/** Indexes the Dataplanes, in order of name, when first asked. The index is kept until the traits of one change. */
export function dataplanesBy(key: string, labelsOf: (traits: Traits) => Labels[]) {
  return (reader: Reader): LabelIndex<Traits> =>
    cached(reader, `dataplanes by ${key}`, () => {
      const names = [...indexed(reader, DATAPLANE_LABELS)].toSorted();
      const all = names.map((name) => cachedData(reader, `traits ${name}`, () => traitsOf(dataplaneOf(reader, name))));
      return new LabelIndex(all, labelsOf);
    });
}

const byLabel = dataplanesBy("label", (traits) => [traits.labels]);
export const byTag = dataplanesBy("tag", (traits) => traits.tagSets);

const prefixed = (prefix: string, labels: Labels = {}): Labels =>
  Object.fromEntries(Object.entries(labels).map(([key, value]) => [`${prefix} ${key}`, value]));

/** By every trait, so that a search can start from the rarest of those that it wants. */
const byTrait = dataplanesBy("trait", (traits) => [
  { name: traits.name },
  { name: traits.displayName },
  prefixed("label", traits.labels),
  ...traits.tagSets.map((tags) => prefixed("tag", tags)),
  ...traits.sections.map((section) => ({ section })),
]);

const inNamespace = (namespace: string | undefined) =>
  namespace === undefined ? {} : prefixed("label", { [LABELS.namespace]: namespace });

/** The traits of the Dataplanes that the reference means, whether or not the policy reaches them. */
function meantTraits(reader: Reader, { labels }: Selector, ref: TargetRef): Labels {
  if (ref.kind !== "Dataplane") return prefixed("tag", wantedTags(ref));
  if (ref.name === undefined) return prefixed("label", ref.labels);
  const isFullName = ref.namespace === undefined && resourceOf(reader, DATAPLANE, ref.name);
  return { name: ref.name, ...(!isFullName && inNamespace(ref.namespace ?? labels[LABELS.namespace])) };
}

/** Lazily, and perhaps more than once. */
export function* selectedDataplanes(reader: Reader, policy: Selector): Generator<Dataplane> {
  const ref = policy.spec.targetRef ?? { kind: "Mesh" };
  const isSelected = (dataplane: Dataplane) => selectionMiss(policy, dataplane) === undefined;
  // Most selectors are right, and the snapshot's own index shows that without a look at the whole mesh.
  const { namespace } = reach(policy);
  const matchLabels = { ...ref.labels, ...(namespace !== undefined && { [LABELS.namespace]: namespace }) };
  const likely = likelyDataplane(
    reader,
    ref.kind !== "Dataplane" && ref.kind !== "Mesh"
      ? { dataplaneTags: wantedTags(ref) }
      : ref.name === undefined
        ? { dataplaneLabels: { matchLabels } }
        : { dataplaneRef: { name: ref.name } },
  );
  if (likely && isSelected(likely)) yield likely;
  const traits = {
    ...meantTraits(reader, policy, ref),
    ...inNamespace(namespace),
    ...(ref.kind === "Dataplane" && ref.sectionName !== undefined && { section: ref.sectionName }),
  };
  for (const { name } of byTrait(reader).having(traits)) {
    const dataplane = dataplaneOf(reader, name);
    if (isSelected(dataplane)) yield dataplane;
  }
}

const namesOf = oncePer((index: LabelIndex<Traits>) => {
  const all = [...index.having({})];
  return { short: shortlister(all.map((each) => each.displayName)), full: shortlister(all.map(({ name }) => name)) };
});

function selectorAdvice(reader: Reader, policy: Selector, ref: TargetRef): string {
  const [first] = byTrait(reader).having(meantTraits(reader, policy, ref));
  const meant = first && dataplaneOf(reader, first.name);
  if (meant && (ref.kind !== "Dataplane" || refersTo(ref, policy, meant)))
    return `, not even ${quoted(meant.name)}, since ${selectionMiss(policy, meant)}; correct the reference`;
  if (ref.kind !== "Dataplane") return byTag(reader).advice(wantedTags(ref), "tag");
  if (ref.name === undefined) return byLabel(reader).advice(ref.labels ?? {}, "label");
  // If the name is right but for its namespace, the full name is the one to suggest.
  const { short, full } = namesOf(byLabel(reader));
  const names = [...short(ref.name), ...full(ref.name)].filter((name) => name !== ref.name);
  return `; ${suggestion(ref.name, names, "check its name and namespace")}`;
}

/** What to say of a selector that picks no Dataplane. Nothing, if it picks one. */
export function selectorFault(reader: Reader, policy: Selector): string | undefined {
  const { targetRef: ref = { kind: "Mesh" } } = policy.spec;
  // Many policies may share one selector, and it is searched for once.
  const key = JSON.stringify([ref, reach(policy), policy.labels[LABELS.namespace], policy.labels[LABELS.kumaZone]]);
  return cached(reader, `selector ${key}`, () =>
    selectedDataplanes(reader, policy).next().done
      ? `selects no Dataplane${selectorAdvice(reader, policy, ref)}`
      : undefined,
  );
}
