import { CLIENT } from "../client.flags.ts";
import { AS_JSON, type Usage } from "../flags.ts";

export default {
  name: "status",
  description: "print the connected proxies, what they reject, and the diagnostics",
  flags: [...CLIENT, AS_JSON],
  load: () => import("./status.ts"),
} satisfies Usage;
