import type { Dataplane, DataplaneInbound } from "../../model/kinds/dataplane.ts";
import { EVERY_INBOUND, HEALTH } from "../../model/kinds/health.ts";
import { resourceOf, type Reader } from "../state.ts";
import { socketKey } from "./identities.ts";

/** The inbound is written as ready, and its proxy has not reported otherwise. A Pod's reports do not count. */
export function isInboundReady(reader: Reader, dataplane: Dataplane, inbound: DataplaneInbound): boolean {
  if (inbound.state !== "Ready") return false;
  if (dataplane.spec.pod) return true;
  const failing = resourceOf(reader, HEALTH, dataplane.name)?.spec.failing;
  return !failing?.includes(EVERY_INBOUND) && !failing?.includes(socketKey(inbound));
}
