import { CLIENT, MESH, WAIT } from "../client.flags.ts";
import { AS_JSON, FILES, type Usage } from "../flags.ts";

export default {
  name: "delete",
  description: "delete stored resources from a running control plane",
  operands: "[kind] [name...]",
  flags: [FILES, MESH, ...WAIT, ...CLIENT, AS_JSON],
  load: () => import("./delete.ts"),
} satisfies Usage;
