import type { Logger } from "../xds/logger.ts";
import type { CallAdmin } from "./admin.ts";

export type { Logger };

/** What each part of the agent is started with. */
export interface AgentContext {
  /** A folder that only the agent and its Envoy can enter. The control plane knows it as the node's `workdir`. */
  readonly workdir: string;
  readonly admin: CallAdmin;
  readonly logger: Logger;
  /** Aborts once Envoy has stopped for good. Whatever would keep the process alive must end then. */
  readonly signal: AbortSignal;
}
