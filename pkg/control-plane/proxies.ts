import { meshState, resourceOf, resourcesOf } from "../context/state.ts";
import { inboundSockets } from "../context/tables/sidecars.ts";
import type { Presence } from "../controllers/workloads/leases.ts";
import { withKeysHidden } from "../envoy/redact.ts";
import { parsedProxyId } from "../generate/plan/plan.ts";
import { compareText } from "../model/diagnostic.ts";
import { DATAPLANE, type Dataplane } from "../model/kinds/dataplane.ts";
import { LOAD_BALANCER } from "../model/kinds/load-balancer.ts";
import type { XdsMode } from "../xds/protocol.ts";
import { countStatuses } from "../xds/session/status.ts";
import type { Stream } from "../xds/stream.ts";
import type { Engine } from "./engine.ts";
import type { Serving } from "./serving.ts";
import { tokenOf } from "./token-expiry.ts";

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
  /** When the token that it was given expires. One that its agent renews is needed only to start again. */
  token?: { expires: string; isRenewed: boolean };
}

/** A proxy that is connected to no replica. */
export interface OfflineProxy {
  id: string;
  /** `null` if it has not been seen since this control plane started. */
  since: string | null;
}

export const connectedStreams = ({ ads }: Serving): Stream[] =>
  [...ads.streams].filter(({ session }) => session).toSorted((a, b) => compareText(a.id, b.id));

export type ProxySummary = Omit<ProxyStatus, "resources">;

/** A proxy may quote what it rejects, so the caller must hide keys. */
export function proxyFacts(stream: Stream): Omit<ProxySummary, "state"> {
  const [{ id, mode, node, session }, token] = [stream, tokenOf(stream)];
  const rejections = (session?.hasRejections ? session.rejections : []).map(
    ({ type, names, sources = [], message }) => ({ type, resources: [...names], sources: [...sources], message }),
  );
  return {
    id,
    mode,
    client: node.userAgentName || null,
    zone: node.locality?.zone || null,
    rejections,
    ...(token && { token: { expires: new Date(token.expires).toISOString(), isRenewed: token.isRenewed } }),
  };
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

/** On any replica. Nothing, if it has not been seen. */
export function presenceOf({ workloads, store }: Engine, id: string): Presence | undefined {
  const [own, { mesh, name }] = [workloads.leases.presenceOf(id), parsedProxyId(id)];
  // Replicas do not tell each other of Pods, so a sidecar that is ready is taken to be connected to one of them.
  if (!own?.isConnected && resourceOf(meshState(store.snapshot, mesh), DATAPLANE, name)?.spec.pod?.isSidecarReady)
    return { isConnected: true };
  const disconnectedAt = workloads.lastSeen.get(id) ?? workloads.registrations.get(id)?.disconnectedAt;
  return own ?? (disconnectedAt ? { isConnected: false, disconnectedAt } : undefined);
}

/** Otherwise it only describes a server that callers reach directly. */
const hasListeners = (dataplane: Dataplane, { transparent, outbounds, inbounds } = dataplane.spec) =>
  transparent || outbounds.length > 0 || inbounds.some((inbound) => inboundSockets(dataplane, inbound));

export function offlineProxies(engine: Engine): OfflineProxy[] {
  const offline = (isExpected: boolean, { mesh, name }: { mesh: string; name: string }) => {
    const presence = presenceOf(engine, `${mesh}.${name}`);
    if (presence ? presence.isConnected : !isExpected) return [];
    return { id: `${mesh}.${name}`, since: presence?.disconnectedAt ?? null };
  };
  return engine.store
    .meshes()
    .flatMap((state) => [
      ...resourcesOf(state, DATAPLANE).flatMap((each) => offline(hasListeners(each), each)),
      ...resourcesOf(state, LOAD_BALANCER).flatMap((each) => offline(true, each)),
    ])
    .toSorted((a, b) => compareText(a.id, b.id));
}
