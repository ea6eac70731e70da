import { AS_JSON, INPUT, type Usage } from "../flags.ts";

export default {
  name: "services",
  description: "print the protocol map",
  flags: [...INPUT, AS_JSON],
  load: () => import("./services.ts"),
} satisfies Usage;
