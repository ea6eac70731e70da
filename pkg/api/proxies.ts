import type { Serving } from "../control-plane/serving.ts";
import { compareText } from "../model/diagnostic.ts";
import type { Mode } from "../xds/protocol.ts";
import { resourceStatuses } from "../xds/status.ts";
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

const COUNTED_AS = { SYNCED: "synced", STALE: "stale", NOT_SENT: "notSent", ERROR: "rejected" } as const;

export const connectedStreams = ({ ads }: Serving): Stream[] =>
  [...ads.streams].filter(({ session }) => session).toSorted((a, b) => compareText(a.id, b.id));

export function proxyStatus(stream: Stream): ProxyStatus {
  const statuses = [...resourceStatuses(stream)];
  const resources = { synced: 0, stale: 0, notSent: 0, rejected: 0 };
  for (const { status } of statuses) resources[COUNTED_AS[status]]++;
  const rejections = [...new Set(statuses.flatMap(({ rejection }) => rejection ?? []))];
  const settled = stream.progress(Infinity) === true ? "synced" : "pending";
  return {
    id: stream.id,
    mode: stream.mode,
    client: stream.node.userAgentName || null,
    zone: stream.node.locality?.zone || null,
    state: rejections.length > 0 ? "rejected" : stream.lease?.feed.state === "withheld" ? "waiting" : settled,
    resources,
    rejections: rejections.map(({ type, names, sources = [], message }) => ({
      type,
      resources: names,
      sources,
      message,
    })),
  };
}
