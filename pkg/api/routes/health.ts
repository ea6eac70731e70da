import { Hono } from "hono";
import type { Phase } from "../context.ts";

/** A process that is loading or draining is alive, and must not be restarted; it is only not ready. */
export function healthRoutes(phase: () => Phase): Hono {
  return new Hono()
    .get("/healthz", (c) => c.text("ok\n"))
    .get("/readyz", (c) => c.text(`${phase()}\n`, phase() === "ready" ? 200 : 503));
}
