import { CLIENT, WAIT } from "../client.flags.ts";
import { AS_JSON, FILES, type Usage } from "../flags.ts";

export default {
  name: "apply",
  description: "store resources in a running control plane",
  flags: [FILES, ...WAIT, ...CLIENT, AS_JSON],
  load: () => import("./apply.ts"),
} satisfies Usage;
