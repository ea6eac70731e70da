import { OR_CLIENT } from "../client.flags.ts";
import { AS_JSON, flag, INPUT, PROXY, ZONE, type Usage } from "../flags.ts";

export default {
  name: "explain",
  description: "say which policies apply to a proxy, and why others do not",
  flags: [
    ...INPUT,
    ...OR_CLIENT,
    PROXY,
    flag("--to <service>", "only traffic to this service, as NAME or NAME:PORT"),
    ZONE,
    AS_JSON,
  ],
  load: () => import("./explain.ts"),
} satisfies Usage;
