import type { PolicyPlugin } from "../policy/index.ts";
import meshHealthCheck from "./mesh-health-check/index.ts";
import meshHttpRoute from "./mesh-http-route/index.ts";
import meshRetry from "./mesh-retry/index.ts";
import meshTcpRoute from "./mesh-tcp-route/index.ts";
import meshTimeout from "./mesh-timeout/index.ts";

export const BUILT_IN_PLUGINS: readonly PolicyPlugin[] = [
  meshHttpRoute,
  meshTcpRoute,
  meshTimeout,
  meshRetry,
  meshHealthCheck,
];
