// Refuses at `kubectl apply` what the control plane would refuse once it had read it.
import { isDeepStrictEqual } from "node:util";
import { holdsCaPart } from "../../context/secrets.ts";
import { meshState } from "../../context/state.ts";
import type { Internals } from "../../control-plane/internals.ts";
import { formatDiagnostic, quoted, type Diagnostic, type Finding } from "../../model/diagnostic.ts";
import { liveDocument } from "../../model/documents.ts";
import { DATAPLANE } from "../../model/kinds/dataplane.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { SECRET } from "../../model/kinds/tls.ts";
import { podAnnotation, switchOf } from "../../model/pod-annotations.ts";
import { LABELS } from "../../model/resource.ts";
import type { Definition } from "../../sources/catalog.ts";
import { diagnosticsOf, isPod, refusal, type AdmissionRequest, type ReviewedObject, type Verdict } from "./review.ts";

type Store = Internals["store"];

const definitionOf = ({ catalog }: Store, object: ReviewedObject): Definition =>
  catalog.read("", [{ value: liveDocument(object) }])[0]!;

function podRefusals({ metadata: now }: ReviewedObject, before: ReviewedObject["metadata"] | undefined): Finding[] {
  const injected = podAnnotation("injected");
  const isInjected = switchOf(now.annotations?.[injected]) === true;
  const isChanged = (part: "labels" | "annotations", key: string) => now[part]?.[key] !== before?.[part]?.[key];
  const findings: Finding[] = [];
  if (isInjected && now.labels?.[LABELS.workload] !== undefined && isChanged("labels", LABELS.workload))
    findings.push(refusal(["metadata", "labels", LABELS.workload], "is set by the control plane; remove it"));
  const isFixed = "is fixed when the Pod is created; replace the Pod";
  if (before && isChanged("annotations", injected))
    findings.push(refusal(["metadata", "annotations", injected], isFixed));
  if (before && isInjected && isChanged("labels", LABELS.mesh))
    findings.push(refusal(["metadata", "labels", LABELS.mesh], isFixed));
  return findings;
}

function deletionRefusals(store: Store, object: ReviewedObject): Finding[] {
  const { key: resource = "" } = definitionOf(store, object).parsed;
  const [kind, mesh = "", name = ""] = resource.split("/");
  const state = meshState(store.snapshot, mesh);
  const refused = (message: string) => [{ ...refusal(undefined, message), resource }];
  if (kind === MESH.name && state.get("kinds", DATAPLANE.name))
    return refused("still has Dataplanes; delete them, or their Pods, first");
  if (kind === SECRET.name && (holdsCaPart(state, name, "cert") || holdsCaPart(state, name, "key")))
    return refused("is part of a CA; take that out of the Mesh or the MeshIdentity first");
  return [];
}

function moveRefusals({ parsed: now }: Definition, { parsed: before }: Definition): Finding[] {
  const [kind, mesh] = before.key?.split("/") ?? [];
  if (kind !== SECRET.name || now.key === undefined || now.key === before.key) return [];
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
