import { CLIENT, MESH } from "../client.flags.ts";
import { AS_JSON, flag, type Usage } from "../flags.ts";

export default {
  name: "get",
  description: "list or print a running control plane's resources",
  operands: "<kind> [name]",
  flags: [MESH, flag("--all-meshes", "list the resources of every mesh"), ...CLIENT, AS_JSON],
  load: () => import("./get.ts"),
} satisfies Usage;
