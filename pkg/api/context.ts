import type { ControlPlane } from "../control-plane/control-plane.ts";
import type { Engine } from "../control-plane/engine.ts";
import type { Serving } from "../control-plane/serving.ts";

/** What the routes work on. They exist only once the control plane has loaded. */
export interface ApiContext {
  readonly engine: Engine;
  readonly plane: ControlPlane;
  readonly serving: Serving;
  /** Aborts when the API closes. A response that never ends by itself must end then. */
  readonly closing: AbortSignal;
}

export type Phase = "loading" | "ready" | "draining";
