// A Pod's entry in the catalog.
import type { Finding } from "../../../model/diagnostic.ts";
import { parsedResource, type Parsed } from "../../../model/documents.ts";
import { DATAPLANE, type Dataplane } from "../../../model/kinds/dataplane.ts";
import { isKind } from "../../../model/kinds/index.ts";
import { podAnnotation, SIDECAR_CONTAINER } from "../../../model/pod-annotations.ts";
import { resourceKey, type Kind } from "../../../model/resource.ts";
import { NONE } from "../../../util/lists.ts";
import { deepFrozen } from "../../../util/plain.ts";
import { PODS, type Definition } from "../../catalog.ts";
import { podDataplane, type PodOptions, type Surroundings } from "./dataplane.ts";
import { shared, type Pod } from "./pod.ts";

export const dataplaneKey = ({ mesh, name, namespace }: Pod): string =>
  resourceKey({ kind: DATAPLANE.name, mesh, name: `${name}.${namespace}` });

/** It is made again when someone asks to see it, which takes less memory than keeping it. */
class PodDocument {
  readonly #inputs: Parameters<typeof podDataplane>;

  constructor(...inputs: Parameters<typeof podDataplane>) {
    this.#inputs = inputs;
  }

  get value() {
    return podDataplane(...this.#inputs).document;
  }
}

function withPod(dataplane: Dataplane, pod: Pod, servicePorts: readonly (readonly string[])[]): Dataplane {
  const inbounds = dataplane.spec.inbounds.map((inbound, index) =>
    Object.assign({ servicePorts: shared(servicePorts[index]!) }, inbound),
  );
  const state = { isSidecarReady: !pod.unready.includes(SIDECAR_CONTAINER), runsToCompletion: pod.runsToCompletion };
  const spec = Object.assign({ pod: shared(state) }, dataplane.spec, { inbounds });
  return deepFrozen(Object.assign({}, dataplane, { spec }));
}

const isAboutReach = ({ severity, path }: Finding) => severity === "error" && path?.[2] === "reachableBackends";

/** A Pod that has no address has no Dataplane, and still keeps any other source from defining one for its proxy. */
export function podDefinition(
  pod: Pod,
  surroundings: Surroundings,
  options: PodOptions,
  kinds: ReadonlyMap<string, Kind>,
): Definition {
  const blank: Parsed = { key: dataplaneKey(pod), specPath: NONE, findings: NONE as never[] };
  if (pod.address === undefined) return { owner: PODS, document: { value: undefined }, parsed: blank };
  const { document, servicePorts } = podDataplane(pod, surroundings, options);
  const { resource, findings, specPath } = parsedResource(document, kinds);
  const faults = findings.filter(isAboutReach);
  if (faults.length > 0) {
    // An annotation can be edited while the Pod runs, and a mistake in one must not stop its readiness from counting.
    const path = ["metadata", "annotations", podAnnotation("reachableBackends")];
    const reported = [...pod.findings, ...faults.map((each) => ({ ...each, path, inDocument: true }))];
    const settings = { ...pod.settings, reachableBackends: undefined };
    return podDefinition({ ...pod, settings, findings: reported }, surroundings, options, kinds);
  }
  return {
    owner: PODS,
    document: new PodDocument(pod, surroundings, options),
    parsed: {
      key: blank.key,
      resource: isKind(DATAPLANE, resource) ? withPod(resource, pod, servicePorts) : undefined,
      specPath: shared(specPath),
      findings: shared([...pod.findings, ...findings]),
    },
  };
}
