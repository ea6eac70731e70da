// The two streams beside ADS that a proxy opens on the xDS port: Envoy's health reports, and its agent's.
import { setTimeout as sleep } from "node:timers/promises";
import { serveAgent, type AgentHost } from "../controllers/workloads/agents.ts";
import { HDS_METHOD, serveChecks } from "../controllers/workloads/checks.ts";
import { Reports } from "../controllers/workloads/reports.ts";
import { AGENT_METHOD } from "../model/agent-protocol.ts";
import type { Grant } from "../xds/access/gate.ts";
import type { AdsOptions, AdsServer } from "../xds/ads.ts";
import { claimsOf } from "./access.ts";
import type { Engine } from "./engine.ts";

/** A caller that is stuck holds up an instance that joins, or one that leaves, for no longer than this. */
const JOIN_MS = 500;
const LEAVE_MS = 5000;
/** After our start, callers may still be between attempts to reconnect, and hold the endpoint that is leaving. */
const RECONNECTING_MS = 2500;

export function reportingMethods(engine: Engine, ads: () => AdsServer): AdsOptions["proxyMethods"] {
  const { workloads, generator, store } = engine;
  const startedAt = performance.now();
  let shared: { revision: number; until: number; accepted: Promise<unknown> } | undefined;

  /** Agents that come together wait together, since each wait looks at every stream. */
  function accepted(): Promise<unknown> {
    const [{ revision }, now] = [store, performance.now()];
    if (shared?.revision === revision && now < shared.until) return shared.accepted;
    const waited = generator.nextRound().then(() => ads().acknowledged(revision, AbortSignal.timeout(LEAVE_MS)));
    return (shared = { revision, until: now + JOIN_MS, accepted: waited.catch(() => {}) }).accepted;
  }

  const hostFor = (grant: Grant): AgentHost => ({
    isSettled: (id, isUp) =>
      workloads.isCommitted(id) && workloads.registrations.isStored(id) && (!isUp || workloads.registrations.isUp(id)),
    isLoadBalancer: (id) => workloads.registrations.isLoadBalancer(id),
    isStillCalled: (id) => workloads.isPodStillCalled(id),
    callersKnow: (isLeaving) =>
      isLeaving
        ? sleep(Math.max(0, startedAt + RECONNECTING_MS - performance.now()), 0, { ref: false }).then(accepted)
        : Promise.race([accepted(), sleep(JOIN_MS, 0, { ref: false })]),
    async renew(id) {
      const claims = claimsOf(grant);
      const token = claims && (await engine.records.tokens.renew(claims, id));
      return token ? { token } : { notRenewed: "this token cannot be renewed; replace its file before it expires" };
    },
  });

  return {
    [HDS_METHOD]: (call, grant) =>
      new Reports(call, grant, workloads, (reports) => serveChecks(reports, generator.environment.codec)),
    [AGENT_METHOD]: (call, grant) =>
      new Reports(call, grant, workloads, (reports) => serveAgent(reports, hostFor(grant))),
  };
}
