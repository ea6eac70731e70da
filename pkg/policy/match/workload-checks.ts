// Warnings about the services that are generated from `kuma.io/workload` labels.
import type { Reader } from "../../context/state.ts";
import { selectingServices } from "../../context/tables/selection.ts";
import {
  isServiceName,
  portGroups,
  untaggedInbounds,
  workloadDataplanes,
  workloadServiceName,
} from "../../context/tables/workloads.ts";
import { serviceId } from "../../context/types.ts";
import { quoted, type Finding } from "../../model/diagnostic.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { LABELS, resourceKey } from "../../model/resource.ts";
import type { Warn } from "./match-checks.ts";
import { listed } from "./protocol-checks.ts";

const GROUPS_AT_MOST = 5;

/** For a Dataplane whose label yields no service, and which is in no other either. */
export function checkWorkload(reader: Reader, dataplane: Dataplane, warn: Warn): void {
  const name = workloadServiceName(dataplane);
  if (name === undefined || reader.get("services", serviceId("MeshService", name))?.isGenerated) return;
  if (untaggedInbounds(dataplane).length < dataplane.spec.inbounds.length) return;
  if (selectingServices(reader, dataplane).length > 0) return;
  const why = isServiceName(name)
    ? "is the name of another service, which goes first; give it that service's tag or labels, or rename the workload"
    : 'cannot name a service; use up to 63 lower-case letters, digits and "-", starting with a letter';
  warn(["networking", "inbound"], "no-match", `is in no service, since its ${LABELS.workload} ${quoted(name)} ${why}`);
}

/** For a generated service whose Dataplanes disagree on its ports. */
export function portFindings(reader: Reader, id: string): Finding[] {
  const service = reader.get("services", id);
  const groups = service?.isGenerated ? portGroups(workloadDataplanes(reader, service.name), untaggedInbounds) : [];
  if (groups.length < 2) return [];
  // It is reported for the smallest group, which is the likeliest mistake.
  const shown = groups.toSorted((a, b) => a.dataplanes.length - b.dataplanes.length).slice(0, GROUPS_AT_MOST);
  const who = shown.map((each) => `${each.description} from ${listed(each.dataplanes.map(({ name }) => name))}`);
  return [
    {
      severity: "warning",
      code: "port-conflict",
      resource: resourceKey(shown[0]!.dataplanes[0]!),
      path: ["networking", "inbound"],
      message: `the Dataplanes of ${quoted(service!.name)} disagree on its ports (${who.join("; ")}), so each port is served by those that have it; give them all the same inbounds`,
    },
  ];
}
