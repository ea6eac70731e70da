// The listeners that `meshloom transparent-proxy` redirects to. Each hands a connection over to the listener for the
// address that was dialled, and passes the rest through or closes it.
import { resourceOf } from "../../context/state.ts";
import type { Family } from "../../model/addresses.ts";
import type { Capture } from "../../model/capture.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import type { Scope } from "../scope.ts";
import type { CapturePlan } from "./types.ts";

/** The ports that no caller may reach by passthrough, at any address: that would get round their listeners. */
function closedPorts({ spec }: Dataplane, { inboundPort, outboundPort }: Capture): number[] {
  const listed = spec.inbounds.flatMap(({ transport, port, servicePort }) =>
    transport === "TCP" ? [port, servicePort] : [],
  );
  return [...new Set([...listed, inboundPort, outboundPort].flatMap((port) => port ?? []))].toSorted((a, b) => a - b);
}

/** `closed` says in which directions a guard that cannot run leaves nothing to pass through. */
export function capturePlans(
  scope: Scope,
  dataplane: Dataplane,
  capture: Capture,
  closed: { inbound: boolean; outbound: boolean },
): CapturePlan[] {
  const { inboundPort, outboundPort, isIpv4Only } = capture;
  const families: Family[] = isIpv4Only ? ["IPv4"] : ["IPv4", "IPv6"];
  return families.flatMap((family) => {
    const plans: CapturePlan[] = [];
    if (inboundPort) {
      const isOpen = !closed.inbound && scope.get("identities", dataplane.name)?.isStrictElsewhere !== true;
      const [direction, ports] = ["inbound" as const, closedPorts(dataplane, capture)];
      plans.push({ role: "capture", direction, family, port: inboundPort, isOpen, closedPorts: ports });
    }
    if (outboundPort) {
      const byMesh = resourceOf(scope, MESH, scope.mesh)?.spec.networking?.outbound?.passthrough !== false;
      const [isOpen, runsHooks] = [byMesh && !closed.outbound, !closed.outbound];
      plans.push({ role: "capture", direction: "outbound", family, port: outboundPort, isOpen, runsHooks });
    }
    return plans;
  });
}
