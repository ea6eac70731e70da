import { setTimeout as sleep } from "node:timers/promises";

/** Ends early, and without an error, on the signal. */
export const pause = (ms: number, signal: AbortSignal | undefined): Promise<void> =>
  sleep(ms, undefined, { signal }).catch(() => {});
