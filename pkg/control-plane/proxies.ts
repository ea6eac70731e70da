import { withKeysHidden } from "../envoy/redact.ts";
import { compareText } from "../model/diagnostic.ts";
import type { XdsMode } from "../xds/protocol.ts";
import { countStatuses } from "../xds/session/status.ts";
import type { Stream } from "../xds/stream.ts";
import type { Serving } from "./serving.ts";

/** One connected stream. A proxy has two for a moment while it restarts. */
export interface ProxyStatus {
  id: string;
  mode: XdsMode;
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

export type ProxySummary = Omit<ProxyStatus, "resources">;

/** A proxy may quote what it rejects, so the caller must hide keys. */
export function proxyFacts({ id, mode, node, session }: Stream): Omit<ProxySummary, "state"> {
  const rejections = (session?.hasRejections ? session.rejections : []).map(
    ({ type, names, sources = [], message }) => ({ type, resources: [...names], sources: [...sources], message }),
  );
  return { id, mode, client: node.userAgentName || null, zone: node.locality?.zone || null, rejections };
}

export function proxySummary(stream: Stream): ProxySummary {
  const { rejections, ...facts } = proxyFacts(stream);
  const settled = stream.progress(Infinity) === true ? "synced" : "pending";
  const state = rejections.length > 0 ? "rejected" : stream.lease?.set.state === "withheld" ? "waiting" : settled;
  return { ...facts, state, rejections };
}

export function proxyStatus(stream: Stream): ProxyStatus {
  const { SYNCED: synced, STALE: stale, NOT_SENT: notSent, ERROR: rejected } = countStatuses(stream.session);
  const { rejections, ...summary } = proxySummary(stream);
  return { ...summary, resources: { synced, stale, notSent, rejected }, rejections: withKeysHidden(rejections) };
}
