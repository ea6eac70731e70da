import type { PolicyPlugin } from "../policy/index.ts";
import meshAccessLog from "./mesh-access-log/index.ts";
import meshCircuitBreaker from "./mesh-circuit-breaker/index.ts";
import meshFaultInjection from "./mesh-fault-injection/index.ts";
import meshHealthCheck from "./mesh-health-check/index.ts";
import meshHttpRoute from "./mesh-http-route/index.ts";
import meshLoadBalancingStrategy from "./mesh-load-balancing-strategy/index.ts";
import meshMetric from "./mesh-metric/index.ts";
import meshPassthrough from "./mesh-passthrough/index.ts";
import meshProxyPatch from "./mesh-proxy-patch/index.ts";
import meshRateLimit from "./mesh-rate-limit/index.ts";
import meshRetry from "./mesh-retry/index.ts";
import meshTcpRoute from "./mesh-tcp-route/index.ts";
import meshTimeout from "./mesh-timeout/index.ts";
import meshTls from "./mesh-tls/index.ts";
import meshTrace from "./mesh-trace/index.ts";
import meshTrafficPermission from "./mesh-traffic-permission/index.ts";

export const BUILT_IN_PLUGINS: readonly PolicyPlugin[] = [
  meshHttpRoute,
  meshTcpRoute,
  meshTimeout,
  meshRetry,
  meshHealthCheck,
  meshCircuitBreaker,
  meshLoadBalancingStrategy,
  meshRateLimit,
  meshFaultInjection,
  meshAccessLog,
  meshTrace,
  meshMetric,
  meshTls,
  meshTrafficPermission,
  meshPassthrough,
  meshProxyPatch,
];
