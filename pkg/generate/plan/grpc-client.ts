// A proxyless gRPC client's plan: a listener for each target that it dials.
import { resolvedDestination } from "../../context/destinations.ts";
import type { ResolvedDestination } from "../../context/types.ts";
import { hasErrors, quoted, type Finding } from "../../model/diagnostic.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import type { BackendRef } from "../../model/references.ts";
import { resourceKey } from "../../model/resource.ts";
import { unenforcedProblem } from "../grpc/build.ts";
import { additionsOf, findingsOf, type Problem } from "../hooks/build.ts";
import type { Scope } from "../scope.ts";
import type { Client } from "./client.ts";
import { proxyPolicies } from "./effective-policies.ts";
import { closuresOf } from "./guards.ts";
import { classOf, type ProxyClass } from "./proxy-class.ts";
import { EMPTY_PLAN, outboundPlan, type ProxyPlan } from "./types.ts";

// Hooks are given the listener that Envoy would have, so it needs an address. The client never sees it.
const NO_SOCKET = { address: "127.0.0.1", port: 0 };

/** Where `<service>` or `<service>:<port>` leads. Nothing if no service could have that name. */
function targetDestination(scope: Scope, dataplane: Dataplane, target: string): ResolvedDestination | undefined {
  const [, host = target, digits] = /^(.+):(\d{1,5})$/.exec(target) ?? [];
  const port = digits === undefined ? undefined : Number(digits);
  const [, name, namespace] = /^([^.]+)\.([^.]+)(?:\.svc(?:\.cluster\.local)?)?$/.exec(host) ?? [];
  const names = [{ name: host }, ...(name === undefined ? [] : [{ name, namespace }])];
  const refs = (["MeshService", "MeshExternalService"] as const).flatMap((kind) =>
    names.map((each): BackendRef => ({ kind, port, ...each })),
  );
  for (const ref of refs) {
    // Clients often add a port to a target out of habit, so a tag may be dialled with any.
    const destination = resolvedDestination(scope, ref, dataplane, { ignoreTagPort: true });
    if (destination.exists) return destination;
  }
  // As for Envoy, a route may still send its traffic somewhere.
  return /^[\w.-]{1,253}$/.test(host)
    ? resolvedDestination(scope, { kind: "MeshService", name: host, port }, dataplane)
    : undefined;
}

function targetFault(
  scope: Scope,
  destination: ResolvedDestination | undefined,
): [code: string, text: string] | undefined {
  if (!destination?.exists)
    return [
      "not-found",
      "but there is no such service or port, so calls fail; add it, or dial xds:///<service>:<port>",
    ];
  const protocol = scope.context.protocol(destination);
  if (protocol === "grpc" || protocol === "http2") return undefined;
  const effect =
    destination.transport === "UDP"
      ? "calls fail"
      : protocol === "http"
        ? "calls fail unless its endpoints speak HTTP/2"
        : "HTTP routes, timeouts and retries do not apply";
  return ["no-effect", `whose protocol is ${protocol}, so ${effect}; declare it as grpc`];
}

/** A gRPC client asks only for what its routes name, so it cannot be given further listeners and clusters. */
function addedResourceFindings(scope: Scope, dataplane: Dataplane, proxyClass: ProxyClass): Finding[] {
  return proxyPolicies(scope, proxyClass).flatMap((effective) => {
    const { kind, definition } = effective.plugin;
    if (!definition.proxy?.resources && !definition.proxy?.ownResources) return [];
    const { needs, degraded } = scope.environment.graph.read(additionsOf(scope, effective));
    if (needs.length === 0 && !degraded && !definition.proxy.ownResources) return [];
    const leftOut: Problem = {
      kind: kind.name,
      severity: "warning",
      code: "unsupported",
      message:
        "the listeners and clusters that it adds are left out for proxyless gRPC clients; aim the policy at other proxies, or give these an Envoy",
    };
    // A working guard of inbounds alone has nothing to guard in a client.
    if (definition.guardsTraffic && (degraded || definition.outbound || !definition.inbound))
      return findingsOf([unenforcedProblem(kind.name)], [effective], resourceKey(dataplane));
    return effective.policies.length > 0 ? findingsOf([leftOut], [effective], undefined) : [];
  });
}

export function planGrpcClient(scope: Scope, dataplane: Dataplane, client: Client): ProxyPlan {
  const proxyClass = classOf(scope, dataplane, client, false);
  const added = addedResourceFindings(scope, dataplane, proxyClass);
  const guards = closuresOf(scope, dataplane, proxyClass);
  const closed = guards.outbounds || hasErrors(added);
  const findings = [...added, ...guards.findings];
  const resource = resourceKey(dataplane);
  if (scope.get("identities", dataplane.name)) {
    const message =
      "its gRPC client is given no certificate, so it calls permissive services in plaintext and cannot call strict ones; give it an Envoy";
    findings.push({ severity: "warning", code: "plaintext", resource, message });
  }
  const outbounds = (client.listeners ?? []).filter(Boolean).map((target) => {
    const destination = targetDestination(scope, dataplane, target);
    const [code, text] = targetFault(scope, destination) ?? [];
    if (code)
      findings.push({
        severity: "warning",
        code,
        resource,
        message: `its gRPC client dials ${quoted(target)}, ${text}`,
      });
    // Every target gets a listener. Silence would hold calls for 15 s, and a client may ignore a deletion.
    return destination?.transport === "TCP" && !closed
      ? outboundPlan(target, NO_SOCKET, destination)
      : ({ role: "refusal", name: target } as const);
  });
  return { ...EMPTY_PLAN, proxyClass, outbounds, findings };
}
