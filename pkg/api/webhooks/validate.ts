// Refuses at `kubectl apply` what the control plane would refuse once it had read it.
import { isDeepStrictEqual } from "node:util";
import type { Internals } from "../../control-plane/internals.ts";
import { formatDiagnostic, quoted, type Diagnostic, type Finding } from "../../model/diagnostic.ts";
import { liveDocument } from "../../model/documents.ts";
import { podAnnotation, switchOf } from "../../model/pod-annotations.ts";
import { LABELS } from "../../model/resource.ts";
import type { Definition } from "../../sources/catalog.ts";
import { diagnosticsOf, isPod, refusal, type AdmissionRequest, type ReviewedObject, type Verdict } from "./review.ts";

type Store = Internals["store"];

const WORKLOAD_LABEL = "kuma.io/workload";

const definitionOf = ({ catalog }: Store, object: ReviewedObject): Definition =>
  catalog.read("", [{ value: liveDocument(object) }])[0]!;

function podRefusals({ metadata: now }: ReviewedObject, before: ReviewedObject["metadata"] | undefined): Finding[] {
  const injected = podAnnotation("injected");
  const isInjected = switchOf(now.annotations?.[injected]) === true;
  const isChanged = (part: "labels" | "annotations", key: string) => now[part]?.[key] !== before?.[part]?.[key];
  const findings: Finding[] = [];
  if (isInjected && now.labels?.[WORKLOAD_LABEL] !== undefined && isChanged("labels", WORKLOAD_LABEL))
    findings.push(refusal(["metadata", "labels", WORKLOAD_LABEL], "is set by the control plane; remove it"));
  const isFixed = "is fixed when the Pod is created; replace the Pod";
  if (before && isChanged("annotations", injected))
    findings.push(refusal(["metadata", "annotations", injected], isFixed));
  if (before && isInjected && isChanged("labels", LABELS.mesh))
    findings.push(refusal(["metadata", "labels", LABELS.mesh], isFixed));
  return findings;
}

function deletionRefusals(store: Store, object: ReviewedObject): Finding[] {
  const { key: resource = "" } = definitionOf(store, object).parsed;
  const [kind, mesh = ""] = resource.split("/");
  const count = kind === "Mesh" ? store.snapshot.get(mesh)?.get("kinds", "Dataplane")?.size : undefined;
  const message = `still has Dataplanes (${count}); delete them, or their Pods, first`;
  return count ? [{ ...refusal(undefined, message), resource }] : [];
}

function moveRefusals({ parsed: now }: Definition, { parsed: before }: Definition): Finding[] {
  const [kind, mesh] = before.key?.split("/") ?? [];
  if (kind !== "Secret" || now.key === undefined || now.key === before.key) return [];
  const message = `cannot change from ${quoted(mesh)}; make another Secret in the other mesh`;
  return [{ ...refusal(["metadata", "labels", LABELS.mesh], message), resource: before.key }];
}

const contentOf = ({ metadata: { labels }, status: _, ...content }: ReviewedObject) => ({ labels, content });

function updateDiagnostics(store: Store, object: ReviewedObject, oldObject: ReviewedObject): Diagnostic[] {
  const [now, before] = [definitionOf(store, object), definitionOf(store, oldObject)];
  const diagnostics = store.preview(now);
  if (!isDeepStrictEqual(contentOf(object), contentOf(oldObject)))
    return [...diagnostics, ...diagnosticsOf(moveRefusals(now, before))];
  // An object that is already invalid must still be able to lose its finalizers.
  const known = new Set(store.preview(before).map(formatDiagnostic));
  return diagnostics.map((each) => (known.has(formatDiagnostic(each)) ? { ...each, severity: "warning" } : each));
}

export function validation(store: Store, { object, oldObject, subResource }: AdmissionRequest): Verdict {
  if (subResource) return { diagnostics: [] };
  if (!object) return { diagnostics: diagnosticsOf(oldObject ? deletionRefusals(store, oldObject) : []) };
  if (isPod(object)) return { diagnostics: diagnosticsOf(podRefusals(object, oldObject?.metadata)) };
  return {
    diagnostics: oldObject ? updateDiagnostics(store, object, oldObject) : store.preview(definitionOf(store, object)),
  };
}
