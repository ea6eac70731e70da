import { setTimeout as sleep } from "node:timers/promises";

/** Retries until the check neither throws nor returns false, and gives what it returned. */
export async function until<T>(check: () => T | Promise<T>, timeoutMs = 30_000): Promise<T> {
  const deadline = Date.now() + timeoutMs;
  for (let pause = 2; ; pause = Math.min(pause * 2, 100)) {
    let fault: unknown;
    try {
      const result = await check();
      if (result !== false) return result;
      fault = new Error(`still false after ${timeoutMs} ms: ${String(check)}`);
    } catch (error) {
      fault = error;
    }
    if (Date.now() > deadline) throw fault;
    await sleep(pause);
  }
}
