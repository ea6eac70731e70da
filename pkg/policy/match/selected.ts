// The Dataplanes that a selector picks, and why there are none.
import { Map as ImmutableMap } from "immutable";
import { resourceOf, type Reader } from "../../context/state.ts";
import { likelyDataplane } from "../../context/tables/selection.ts";
import { compareText, quoted } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { DATAPLANE, inboundSection, inboundTags, type Dataplane } from "../../model/kinds/dataplane.ts";
import { shortlister, suggestion } from "../../model/nearest.ts";
import { refersTo, type TargetRef } from "../../model/references.ts";
import { displayName, LABELS, selectableLabels, type Resource } from "../../model/resource.ts";
import { LabelIndex, oncePer, remembered } from "./label-index.ts";
import { reach, selectionMiss, wantedTags, type Selector } from "./select.ts";

const NO_DATAPLANES = ImmutableMap<string, Resource>();

/** One with no inbounds goes by its gateway's tags, or else by its labels. */
export function tagSets(dataplane: Dataplane): Labels[] {
  const { inbounds, gatewayTags } = dataplane.spec;
  return inbounds.length > 0 ? inbounds.map((each) => inboundTags(dataplane, each)) : [gatewayTags ?? dataplane.labels];
}

/** Indexes the Dataplanes by what `labelsOf` gives, when first asked. The index is kept until a Dataplane changes. */
export function dataplanesBy(labelsOf: (dataplane: Dataplane) => Labels[]): (reader: Reader) => LabelIndex<Dataplane> {
  const indexOf = oncePer((byName: ImmutableMap<string, Resource>) => {
    const sorted = ([...byName.values()] as Dataplane[]).toSorted((a, b) => compareText(a.name, b.name));
    return new LabelIndex(sorted, labelsOf);
  });
  return (reader) => indexOf(reader.get("kinds", DATAPLANE.name) ?? NO_DATAPLANES);
}

const byLabel = dataplanesBy((dataplane) => [selectableLabels(dataplane)]);
export const byTag = dataplanesBy(tagSets);

const prefixed = (prefix: string, labels: Labels = {}): Labels =>
  Object.fromEntries(Object.entries(labels).map(([key, value]) => [`${prefix} ${key}`, value]));

/** By all that a reference can ask of a Dataplane, so that a search can start from the rarest of those things. */
const byTrait = dataplanesBy((dataplane) => [
  { name: dataplane.name },
  { name: displayName(dataplane) },
  prefixed("label", selectableLabels(dataplane)),
  ...tagSets(dataplane).map((tags) => prefixed("tag", tags)),
  ...dataplane.spec.inbounds.map((inbound) => ({ section: inboundSection(inbound) })),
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
  const likely = likelyDataplane(
    reader,
    ref.kind !== "Dataplane"
      ? { dataplaneTags: wantedTags(ref) }
      : ref.name === undefined
        ? { dataplaneLabels: { matchLabels: ref.labels } }
        : { dataplaneRef: { name: ref.name } },
  );
  if (likely && isSelected(likely)) yield likely;
  const traits = {
    ...meantTraits(reader, policy, ref),
    ...inNamespace(reach(policy).namespace),
    ...(ref.kind === "Dataplane" && ref.sectionName !== undefined && { section: ref.sectionName }),
  };
  for (const dataplane of byTrait(reader).having(traits)) if (isSelected(dataplane)) yield dataplane;
}

const namesOf = oncePer((index: LabelIndex<Dataplane>) => {
  const all = [...index.having({})];
  return { short: shortlister(all.map(displayName)), full: shortlister(all.map(({ name }) => name)) };
});

function selectorAdvice(reader: Reader, policy: Selector, ref: TargetRef): string {
  const [meant] = byTrait(reader).having(meantTraits(reader, policy, ref));
  if (meant && (ref.kind !== "Dataplane" || refersTo(ref, policy, meant)))
    return `, not even ${quoted(meant.name)}, since ${selectionMiss(policy, meant)}; correct the reference`;
  if (ref.kind !== "Dataplane") return byTag(reader).advice(wantedTags(ref), "tag");
  if (ref.name === undefined) return byLabel(reader).advice(ref.labels ?? {}, "label");
  // If the name is right but for its namespace, the full name is the one to suggest.
  const { short, full } = namesOf(byLabel(reader));
  const names = [...short(ref.name), ...full(ref.name)].filter((name) => name !== ref.name);
  return `; ${suggestion(ref.name, names, "check its name and namespace")}`;
}

const faultsOf = oncePer((_: Reader) => new Map<string, string | undefined>());

/** What to say of a selector that picks no Dataplane. Nothing, if it picks one. */
export function selectorFault(reader: Reader, policy: Selector): string | undefined {
  const { targetRef: ref = { kind: "Mesh" } } = policy.spec;
  // Many policies may share one selector, and it is searched for once.
  const key = JSON.stringify([ref, reach(policy), policy.labels[LABELS.namespace], policy.labels[LABELS.kumaZone]]);
  return remembered(faultsOf(reader), key, () =>
    selectedDataplanes(reader, policy).next().done
      ? `selects no Dataplane${selectorAdvice(reader, policy, ref)}`
      : undefined,
  );
}
