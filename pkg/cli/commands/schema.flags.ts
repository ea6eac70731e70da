import { AS_JSON, PLUGIN, type Usage } from "../flags.ts";

export default {
  name: "schema",
  description: "print a JSON Schema of the resources, for editors",
  flags: [PLUGIN, AS_JSON],
  load: () => import("./schema.ts"),
} satisfies Usage;
