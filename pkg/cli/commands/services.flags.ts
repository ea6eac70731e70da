import { OR_CLIENT } from "../client.flags.ts";
import { AS_JSON, INPUT, type Usage } from "../flags.ts";

export default {
  name: "services",
  description: "print the protocol map",
  flags: [...INPUT, ...OR_CLIENT, AS_JSON],
  load: () => import("./services.ts"),
} satisfies Usage;
