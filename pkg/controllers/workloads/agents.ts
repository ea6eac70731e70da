// The control plane's side of an agent's stream.
import { status } from "@grpc/grpc-js";
import { z } from "zod";
import { AGENT_STATES, type AgentResponse, type AgentState } from "../../model/agent-protocol.ts";
import { EVERY_INBOUND } from "../../model/kinds/health.ts";
import { Refusal } from "../../xds/access/gate.ts";
import type { Reports } from "./reports.ts";

export interface AgentHost {
  /** Whether what is known of the proxy's health is in the snapshot and the store, and with `isUp`, whether it is up. */
  isSettled(id: string, isUp: boolean): boolean;
  /** A load balancer has no Dataplane to wait for. */
  isLoadBalancer(id: string): boolean;
  /** Whether it is a Pod that is still among the endpoints. */
  isStillCalled(id: string): boolean;
  /** Resolves when the callers have accepted what they have been sent so far, or have had long enough to. */
  callersKnow(isLeaving: boolean): Promise<unknown>;
  renew(id: string): Promise<AgentResponse>;
}

const BYTES_AT_MOST = 4096;

const request = z.object({
  proxy: z.string().min(1),
  state: z.enum(AGENT_STATES).optional(),
  renew: z.boolean().optional(),
});

/** Returns what takes each of the stream's messages. */
export function serveAgent(reports: Reports, host: AgentHost): (bytes: Buffer) => Promise<void> {
  const send = (response: AgentResponse) => reports.send(Buffer.from(JSON.stringify(response)));
  let [latest, unconfirmed]: ({ state: AgentState } | undefined)[] = [];

  function confirmIfSettled(): void {
    const wanted = unconfirmed;
    if (!wanted || (wanted.state === "ready" && !reports.dataplane && !host.isLoadBalancer(reports.id))) return;
    if (!host.isSettled(reports.id, wanted.state === "ready")) return;
    if (wanted.state === "leaving" && host.isStillCalled(reports.id)) return;
    unconfirmed = undefined;
    const known = wanted.state === "starting" ? Promise.resolve() : host.callersKnow(wanted.state === "leaving");
    void known.then(() => wanted === latest && send({ confirmed: wanted.state }));
  }

  return async (bytes) => {
    if (bytes.length > BYTES_AT_MOST) throw new Refusal(status.RESOURCE_EXHAUSTED, "the request is too large");
    const { proxy: id, state, renew } = request.parse(JSON.parse(bytes.toString()));
    if (!reports.reporter) reports.attach({ slim: { id }, whole: { id } }, "agent", confirmIfSettled);
    if (id !== reports.id) throw new Refusal(status.INVALID_ARGUMENT, "the proxy changed within a stream");
    if (state) {
      latest = unconfirmed = { state };
      reports.report(state === "ready" ? [] : [EVERY_INBOUND]);
      confirmIfSettled();
    }
    if (renew) send(await host.renew(id));
  };
}
