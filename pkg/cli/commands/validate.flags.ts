import { AS_JSON, INPUT, type Usage } from "../flags.ts";

export default {
  name: "validate",
  description: "report what is invalid, unsupported or without effect",
  flags: [...INPUT, AS_JSON],
  load: () => import("./validate.ts"),
} satisfies Usage;
