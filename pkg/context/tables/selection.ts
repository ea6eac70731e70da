// Which Dataplanes a MeshService selects, answered from either side without a scan.
import type { Labels } from "../../model/fields.ts";
import { DATAPLANE, inboundTags, type Dataplane, type DataplaneInbound } from "../../model/kinds/dataplane.ts";
import { MESH_SERVICE, type MeshServiceSpec } from "../../model/kinds/services.ts";
import { transportOf } from "../../model/protocol.ts";
import { refersTo } from "../../model/references.ts";
import { displayName, hasLabels, LABELS, selectableLabels, type Resource } from "../../model/resource.ts";
import { indexed, rarest, selectorTerms, terms } from "../indexes.ts";
import { resourceOf, type Reader } from "../state.ts";

type MeshService = Resource<MeshServiceSpec>;

export const TAGS = "tag";
export const DATAPLANE_LABELS = "label";
export const NAMES = "name";

/** The Pods that serve a Kubernetes Service's port are filed under this. */
export const servingTerm = (servicePort: string): string => `serves ${servicePort}`;

export function dataplaneTerms(dataplane: Dataplane): string[] {
  const byTag = dataplane.spec.inbounds.flatMap((inbound) => terms(TAGS, inboundTags(dataplane, inbound)));
  const byName = [dataplane.name, displayName(dataplane)].map((name) => `${NAMES} ${name}`);
  const byPort = dataplane.spec.inbounds.flatMap(({ servicePorts = [] }) => servicePorts.map(servingTerm));
  return [...new Set([...byPort, ...byTag, ...byName, ...terms(DATAPLANE_LABELS, selectableLabels(dataplane))])];
}

/** Terms that every Dataplane which the selector picks has. */
function wantedTerms(selector: MeshServiceSpec["selector"]): string[] {
  if (selector.dataplaneRef) return [`${NAMES} ${selector.dataplaneRef.name}`];
  if (selector.dataplaneTags) return selectorTerms(TAGS, selector.dataplaneTags);
  return selector.dataplaneLabels ? selectorTerms(DATAPLANE_LABELS, selector.dataplaneLabels.matchLabels ?? {}) : [];
}

const selecting = (key: string) => `selects ${key}`;

/** A service is filed under any one of these. */
export const meshServiceTerms = (service: MeshService): string[] => wantedTerms(service.spec.selector).map(selecting);

/** The names of the Kubernetes Services that a Pod is an endpoint of. */
export const kubernetesServicesOf = ({ spec }: Dataplane): Set<string> =>
  new Set(spec.inbounds.flatMap(({ servicePorts = [] }) => servicePorts.map((key) => key.slice(0, key.indexOf(":")))));

/** A tenant chooses its Pods' labels, so those count only in the namespace that the service names, or is in. */
function reachesPod({ spec: { selector }, labels, name }: MeshService, pod: Dataplane): boolean {
  // Kuma's selector for a Service that has none would pick its whole namespace.
  if (labels[LABELS.managedBy] === "k8s-controller") return kubernetesServicesOf(pod).has(name);
  const wanted = selector.dataplaneTags ?? selector.dataplaneLabels?.matchLabels ?? {};
  // A Pod's service tag has its namespace in it.
  return (
    LABELS.service in wanted || (wanted[LABELS.namespace] ?? labels[LABELS.namespace]) === pod.labels[LABELS.namespace]
  );
}

/** Whether the inbound is an endpoint of the service's port. */
export function servesPort(
  service: MeshService,
  port: MeshServiceSpec["ports"][number],
  dataplane: Dataplane,
  inbound: DataplaneInbound,
): boolean {
  const target = port.targetPort ?? port.port;
  if (inbound.state === "Ignored" || inbound.transport !== transportOf(port.appProtocol)) return false;
  if (target !== inbound.name && String(target) !== String(inbound.port)) return false;
  return isSelected(service, dataplane, inboundTags(dataplane, inbound));
}

function isSelected(service: MeshService, dataplane: Dataplane, tags: Labels): boolean {
  const { dataplaneRef, dataplaneTags, dataplaneLabels } = service.spec.selector;
  if (dataplaneRef) return refersTo({ kind: "Dataplane", name: dataplaneRef.name }, service, dataplane);
  if (dataplane.spec.pod && !reachesPod(service, dataplane)) return false;
  if (dataplaneTags) return hasLabels(tags, dataplaneTags);
  return dataplaneLabels !== undefined && hasLabels(selectableLabels(dataplane), dataplaneLabels.matchLabels);
}

/** A superset of the Dataplanes that the service selects. */
export function candidateDataplanes(reader: Reader, service: MeshService): Dataplane[] {
  const wanted = wantedTerms(service.spec.selector);
  return wanted.length === 0
    ? []
    : [...indexed(reader, rarest(reader, wanted))].flatMap((name) => resourceOf(reader, DATAPLANE, name) ?? []);
}

/** The Dataplanes that the service selects, whether or not they have its ports. */
export const selectedDataplanesOf = (reader: Reader, service: MeshService): Dataplane[] =>
  candidateDataplanes(reader, service).filter((dataplane) =>
    dataplane.spec.inbounds.some((inbound) => isSelected(service, dataplane, inboundTags(dataplane, inbound))),
  );

/** One Dataplane that the selector may well pick. */
export function likelyDataplane(reader: Reader, selector: MeshServiceSpec["selector"]): Dataplane | undefined {
  const [name = ""] = indexed(reader, rarest(reader, wantedTerms(selector)));
  return resourceOf(reader, DATAPLANE, name);
}

/** The services that the Dataplane is an endpoint of. */
export function selectingServices(reader: Reader, dataplane: Dataplane): MeshService[] {
  return dataplaneTerms(dataplane)
    .flatMap((key) => [...indexed(reader, selecting(key))])
    .flatMap((name) => resourceOf(reader, MESH_SERVICE, name) ?? [])
    .filter((service) =>
      service.spec.ports.some((port) =>
        dataplane.spec.inbounds.some((inbound) => servesPort(service, port, dataplane, inbound)),
      ),
    );
}
