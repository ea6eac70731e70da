// A service's rows: what it is, and for each port its endpoints and what follows from them.
import { compareText } from "../../model/diagnostic.ts";
import { requestedAffinity } from "../../model/kinds/affinity.ts";
import { SERVICE } from "../../model/kinds/kubernetes.ts";
import { ALLOCATION } from "../../model/kinds/load-balancer.ts";
import { GENERATED_MESH_SERVICE } from "../../model/kinds/services.ts";
import { appProtocolOf } from "../../model/protocol.ts";
import { kept } from "../../util/lists.ts";
import { serviceIndexTerms } from "../destinations.ts";
import { resourceOf } from "../state.ts";
import { portId, serviceId, splitServiceId, type Endpoint, type Service } from "../types.ts";
import { balancedService } from "./balanced.ts";
import type { BuiltInFact, FactSources, Row } from "./fact.ts";
import { claimEntries, generatedNames } from "./hostnames.ts";
import { decidedProtocol, decidingStatements, type PortWithEndpoints } from "./protocols.ts";
import { DEFINITIONS, servicesNamedBy } from "./services.ts";
import { sidecarCoverage } from "./sidecars.ts";
import { serviceTls } from "./tls.ts";
import { addressTerms } from "./virtual-ips.ts";
import { workloadDataplanes } from "./workloads.ts";

const endpointOrder = (a: Endpoint, b: Endpoint) =>
  compareText(a.address, b.address) || a.port - b.port || compareText(a.source, b.source);
const portNumbers = (endpoints: readonly Endpoint[]) =>
  [...new Set(endpoints.map(({ port }) => port))].toSorted((a, b) => a - b);

function portRows(
  { reader, decideOnce }: FactSources,
  { kind, name, labels }: Service,
  port: PortWithEndpoints,
): Row[] {
  const { transport, external, declared, declaredBy } = port;
  const [key, endpoints] = [portId(serviceId(kind, name), port), port.endpoints.toSorted(endpointOrder)];
  const stated = decidingStatements(port);
  const grounds = `${key} ${declared && appProtocolOf(declared)} ${declaredBy} ${stated.map(appProtocolOf).join()}`;
  const decided = decideOnce(grounds, () => decidedProtocol(port, stated));
  const entry = { name, kind, labels, port: port.port, transport, ...decided, external };
  return [
    ["endpoints", key, endpoints],
    ["protocols", key, entry],
    ["tls", key, serviceTls(reader, port, endpoints)],
    ["sidecars", key, sidecarCoverage(reader, entry, endpoints)],
    ["endpointPorts", key, port.port === null ? portNumbers(endpoints) : undefined],
  ];
}

export const SERVICES: BuiltInFact = {
  name: "service",
  keysOf: (resource) => servicesNamedBy(resource).map((service) => serviceId(...service)),
  derive(sources, id) {
    const { reader, cluster, zonalAffinity, backendProtocol = "mixed-only" } = sources;
    const [kind, name] = splitServiceId(id);
    const definition = DEFINITIONS[kind](reader, name, cluster);
    // These stay tracked, since they become services when their name comes free, or their Pod gets its Dataplane.
    const isAwaited = () =>
      workloadDataplanes(reader, name).length > 0 || resourceOf(reader, GENERATED_MESH_SERVICE, name);
    if (!definition) return kind === "MeshService" && isAwaited() ? { rows: [] } : undefined;
    const { ports, distributed, ...rest } = definition;
    const service = { kind, name, ...rest, ports: ports.map(({ endpoints: _, external: __, ...port }) => port) };
    const rows: Row[] = [["services", id, service], ...ports.flatMap((port) => portRows(sources, service, port))];
    const asked = zonalAffinity !== false && distributed && requestedAffinity(distributed);
    if (asked)
      rows.push(["affinities", id, { mode: asked.stay ? "STAY_WITHIN_ZONE" : "SPILL_CROSS_ZONE", ratio: asked.ratio }]);
    const native = kind === "MeshService" && resourceOf(reader, SERVICE, name);
    if (native) {
      const recorded = resourceOf(reader, ALLOCATION, name)?.spec;
      rows.push(["balanced", name, balancedService(name, native.spec, recorded, backendProtocol)]);
    }
    const names = generatedNames(cluster, reader.mesh, service);
    if (names.length > 0) rows.push(["generatedNames", id, names]);
    const terms = [...serviceIndexTerms(service), ...addressTerms(service)];
    return { rows, terms, entries: kept(claimEntries(service, names)) };
  },
};
