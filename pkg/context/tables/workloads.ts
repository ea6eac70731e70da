// The service that a `kuma.io/workload` label stands for. It is made of the inbounds that have no service tag.
import { compareText } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import {
  DATAPLANE,
  inboundStatement,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
} from "../../model/kinds/dataplane.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { briefStatement, commonStatement, type StatedProtocol } from "../../model/protocol.ts";
import { LABELS } from "../../model/resource.ts";
import { indexed, term } from "../indexes.ts";
import { resourceOf, type Reader } from "../state.ts";
import type { Endpoint } from "../types.ts";
import type { PortWithEndpoints } from "./protocols.ts";
import { DATAPLANE_LABELS, TAGS } from "./selection.ts";

/** An RFC 1035 label, which is all that Kuma generates a service for. */
export const isServiceName = (name: string): boolean => /^[a-z]([a-z\d-]{0,61}[a-z\d])?$/.test(name);

/** Whether Kuma 2.14 would generate a MeshService for each tag. */
export function hasTagMeshServices(reader: Reader): boolean {
  const mode = resourceOf(reader, MESH, reader.mesh)?.spec.meshServices?.mode;
  return Boolean(mode) && mode !== "Disabled";
}

export const untaggedInbounds = (dataplane: Dataplane): DataplaneInbound[] =>
  dataplane.spec.inbounds.filter((inbound) => !inboundTags(dataplane, inbound)[LABELS.service]);

/** The name of the service that the Dataplane's label asks for, if it asks for one. */
export function workloadServiceName(dataplane: Dataplane): string | undefined {
  const name = dataplane.labels[LABELS.workload];
  return name && !dataplane.spec.pod && untaggedInbounds(dataplane).length > 0 ? name : undefined;
}

/** A Pod is in its Kubernetes Services, and neither its tags nor its workload's name give it any other. */
const dataplanesUnder = (reader: Reader, key: string) =>
  [...indexed(reader, key)]
    .flatMap((name) => resourceOf(reader, DATAPLANE, name) ?? [])
    .filter(({ spec }) => !spec.pod);

export const workloadDataplanes = (reader: Reader, name: string): Dataplane[] =>
  dataplanesUnder(reader, term(DATAPLANE_LABELS, LABELS.workload, name));

export const taggedDataplanes = (reader: Reader, name: string): Dataplane[] =>
  dataplanesUnder(reader, term(TAGS, LABELS.service, name));

/** Kuma's labels for what it generates, but for the zone, which would hide a service from Dataplanes that name another. */
export const generatedLabels = (mesh: string, name: string, generator = "meshservice-generator"): Labels => ({
  [LABELS.displayName]: name,
  [LABELS.env]: "universal",
  [LABELS.managedBy]: generator,
  [LABELS.mesh]: mesh,
  [LABELS.origin]: "zone",
});

/** Dataplanes that have the same ports, with the same names and protocols. */
interface PortGroup {
  /** Those ports, in words. */
  readonly description: string;
  readonly dataplanes: Dataplane[];
}

type InboundsOf = (dataplane: Dataplane) => readonly DataplaneInbound[];

export function portGroups(dataplanes: readonly Dataplane[], inboundsOf: InboundsOf): PortGroup[] {
  const groups = new Map<string, PortGroup>();
  for (const dataplane of dataplanes.toSorted((a, b) => compareText(a.name, b.name))) {
    const ports = inboundsOf(dataplane).map((inbound) => {
      const { appProtocol } = commonStatement([statementOf(dataplane, inbound)]);
      return `${inbound.port}/${appProtocol}${inbound.name === undefined ? "" : ` (${inbound.name})`}`;
    });
    const description = ports.toSorted().join(", ");
    if (ports.length > 0 && !groups.get(description)?.dataplanes.push(dataplane))
      groups.set(description, { description, dataplanes: [dataplane] });
  }
  return [...groups.values()].toSorted((a, b) => compareText(a.description, b.description));
}

function statementOf(dataplane: Dataplane, inbound: DataplaneInbound): StatedProtocol {
  const stated = inboundStatement(dataplane, inbound);
  return stated.protocol === "unknown" ? { protocol: "tcp" } : stated;
}

/**
 * Every port that any of the Dataplanes has, so that both the old and the new ones serve while a change rolls out.
 * The first group that has a ready endpoint decides what a name, or a reference with no port, means.
 */
export function mergedPorts(
  dataplanes: readonly Dataplane[],
  inboundsOf: InboundsOf,
  endpointOf: (dataplane: Dataplane, inbound: DataplaneInbound) => Endpoint,
): PortWithEndpoints[] {
  const groups = portGroups(dataplanes, inboundsOf);
  const isReady = (dataplane: Dataplane) => inboundsOf(dataplane).some((each) => endpointOf(dataplane, each).ready);
  const leading = groups.find((group) => group.dataplanes.some(isReady)) ?? groups[0];
  const ports = new Map<string, PortWithEndpoints>();
  const names = new Set<string | undefined>();
  for (const group of new Set(leading && [leading, ...groups])) {
    for (const dataplane of group.dataplanes) {
      for (const inbound of inboundsOf(dataplane)) {
        const [{ port, name, transport }, stated] = [inbound, statementOf(dataplane, inbound)];
        const known = ports.get(`${port}/${transport}`) ?? {
          port,
          // A cluster is named after its port's name, so no two ports may have the same, nor one a number.
          name: names.has(name) || /^\d+(_udp)?$/.test(name ?? "") ? undefined : name,
          transport,
          declared: stated,
          declaredBy: "its Dataplanes",
          external: false,
          endpoints: [],
          ...(group !== leading && { isSecondary: true }),
        };
        if (inbound.state !== "Ignored") known.endpoints.push(endpointOf(dataplane, inbound));
        names.add(known.name);
        ports.set(`${port}/${transport}`, {
          ...known,
          declared: briefStatement(commonStatement([known.declared!, stated])),
        });
      }
    }
  }
  return [...ports.values()].toSorted((a, b) => a.port! - b.port! || compareText(a.transport, b.transport));
}
