// A load balancer's plan: a listener for each Service, transport and port of its class.
import { compareText, type Finding } from "../../model/diagnostic.ts";
import type { LoadBalancerSpec } from "../../model/kinds/load-balancer.ts";
import { resourceKey, type Resource } from "../../model/resource.ts";
import type { Scope } from "../scope.ts";
import { lackOf, UDP_FEATURE, type Client } from "./client.ts";
import { NO_CLASS } from "./proxy-class.ts";
import { EMPTY_PLAN, type FrontendPlan, type ProxyPlan } from "./types.ts";

export function planLoadBalancer(scope: Scope, balancer: Resource<LoadBalancerSpec>, client: Client): ProxyPlan {
  if (client.kind === "grpc")
    return { ...EMPTY_PLAN, withheld: "a LoadBalancer is served by Envoy, not by a gRPC client" };
  // Mesh policies select Dataplanes, so none applies here.
  const without = scope.environment.registry.plugins.map(({ kind }) => kind.name);
  const proxyClass = { ...NO_CLASS, key: `load balancer ${JSON.stringify(client.zone)}`, zone: client.zone, without };
  const services = [...scope.keys("balanced")]
    .toSorted(compareText)
    .flatMap((name) => scope.get("balanced", name) ?? []);
  const outbounds: FrontendPlan[] = [];
  const findings: Finding[] = [];
  const owners = new Map<string, string>();
  for (const service of services.filter(
    ({ loadBalancerClass }) => loadBalancerClass === balancer.spec.loadBalancerClass,
  )) {
    for (const { port, transport } of service.served) {
      const warn = (code: string, message: string) =>
        findings.push({
          severity: "warning",
          code,
          resource: resourceKey({ kind: "Service", mesh: scope.mesh, name: service.name }),
          path: ["ports"],
          message: `${port}/${transport} is not served ${message}`,
        });
      if (transport === "UDP" && client.missing?.includes(UDP_FEATURE)) {
        warn(
          "missing-feature",
          `by a proxy of ${balancer.name} that lacks ${lackOf(scope.environment.registry, UDP_FEATURE)}; run a full build of Envoy`,
        );
        continue;
      }
      const addresses = service.addresses.filter((address) => {
        const owner = owners.get(`${address} ${port} ${transport}`);
        if (owner === undefined) owners.set(`${address} ${port} ${transport}`, service.name);
        else
          warn(
            "port-conflict",
            `on ${address}, where the Service ${owner} has it; change the port or the loadBalancerIP`,
          );
        return owner === undefined;
      });
      const { name, sourceRanges } = service;
      if (addresses.length > 0)
        outbounds.push({ role: "frontend", service: name, port, transport, addresses, sourceRanges });
    }
  }
  return { ...EMPTY_PLAN, proxyClass, outbounds, findings };
}
