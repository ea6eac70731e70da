import type { Serving } from "../control-plane/serving.ts";
import { compareText } from "../model/diagnostic.ts";
import type { Mode } from "../xds/protocol.ts";
import { countStatuses } from "../xds/session/status.ts";
import type { Stream } from "../xds/stream.ts";

export interface ProxyStatus {
  id: string;
  mode: Mode;
  client: string | null;
  zone: string | null;
  /** `waiting` has no configuration, as when its Dataplane is missing. `pending` has yet to answer what it was sent. */
  state: "synced" | "pending" | "rejected" | "waiting";
  /** How many of its resources stand each way. */
  resources: { synced: number; stale: number; notSent: number; rejected: number };
  rejections: { type: string; resources: string[]; sources: string[]; message: string }[];
}

export const connectedStreams = ({ ads }: Serving): Stream[] =>
  [...ads.streams].filter(({ session }) => session).toSorted((a, b) => compareText(a.id, b.id));

export function proxyStatus(stream: Stream): ProxyStatus {
  const { SYNCED: synced, STALE: stale, NOT_SENT: notSent, ERROR: rejected } = countStatuses(stream.session);
  const rejections = stream.session?.rejections ?? [];
  const settled = stream.progress(Infinity) === true ? "synced" : "pending";
  return {
    id: stream.id,
    mode: stream.mode,
    client: stream.node.userAgentName || null,
    zone: stream.node.locality?.zone || null,
    state: rejections.length > 0 ? "rejected" : stream.lease?.set.state === "withheld" ? "waiting" : settled,
    resources: { synced, stale, notSent, rejected },
    rejections: rejections.map(({ type, names, sources = [], message }) => ({
      type,
      resources: names,
      sources,
      message,
    })),
  };
}
