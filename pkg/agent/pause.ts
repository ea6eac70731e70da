import { setTimeout } from "node:timers/promises";

/** Waits that long, or until the signal aborts. */
export const pause = (ms: number, signal: AbortSignal): Promise<void> =>
  setTimeout(ms, undefined, { signal }).catch(() => {});
