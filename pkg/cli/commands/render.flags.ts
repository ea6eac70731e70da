import { OR_CLIENT } from "../client.flags.ts";
import { AS_JSON, INPUT, listFlag, PROXY, ZONE, type Usage } from "../flags.ts";

export default {
  name: "render",
  description: "print what a proxy is sent",
  flags: [
    ...INPUT,
    ...OR_CLIENT,
    PROXY,
    ZONE,
    listFlag("--grpc <target...>", "as a proxyless gRPC client that dials these targets"),
    AS_JSON,
  ],
  load: () => import("./render.ts"),
} satisfies Usage;
