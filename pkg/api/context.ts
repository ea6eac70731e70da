import type { ControlPlane } from "../control-plane/index.ts";
import type { Internals } from "../control-plane/internals.ts";

/** What the routes work on. They use `internals` only for what `plane` does not offer. */
export interface ApiContext {
  readonly plane: ControlPlane;
  readonly internals: Internals;
  /** Empty, or like `/mesh`. */
  readonly basePath: string;
}

export type Phase = "loading" | "ready" | "draining";
