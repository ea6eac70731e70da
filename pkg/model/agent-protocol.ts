// What the agent and the control plane say to each other: JSON messages on a two-way gRPC stream, on the xDS port.
// The agent loads this file, so it imports nothing.

export const AGENT_METHOD = "/meshloom.v1.Agent/Report";

/** In a node's `features`: an agent says when this proxy is ready. */
export const AGENT_FEATURE = "feature-meshloom-agent";

/** Only a proxy that is `ready` is among the endpoints. */
export const AGENT_STATES = ["starting", "ready", "leaving"] as const;
export type AgentState = (typeof AGENT_STATES)[number];

/** `proxy` is `<mesh>.<name>`, and the same throughout a stream. The state is sent on opening, and at every change. */
export type AgentRequest = { proxy: string; state: AgentState } | { proxy: string; renew: true };

/** A state is confirmed once it is stored, and the connected callers have accepted what follows from it. */
export type AgentResponse = { confirmed: AgentState } | { token: string } | { notRenewed: string };
