// Turns a Pod's probes into requests to its agent. The kubelet has no certificate, and a captured TCP probe always passes.
import { z } from "zod";
import type { Container } from "./pod.ts";

const PROBE_FIELDS = ["startupProbe", "readinessProbe", "livenessProbe"] as const;
const ACTIONS = ["httpGet", "tcpSocket", "grpc"] as const;
const FLAG = "--probes=";

const probesSchema = z.record(z.string(), z.partialRecord(z.enum([...ACTIONS, "timeoutSeconds"]), z.unknown()));

const pathOf = (container: Container, field: string) => `/${container.name}/${field}`;

/** Those of its probes that dial the Pod. One with a `host` goes elsewhere, and one whose port has no number goes nowhere. */
function networkProbes(container: Container) {
  return PROBE_FIELDS.flatMap((field) => {
    const probe = container[field];
    const action = ACTIONS.find((each) => probe?.[each]);
    if (!probe || !action) return [];
    const { port: written, host } = probe[action]!;
    const port = container.ports?.find(({ name }) => name === written)?.containerPort ?? Number(written);
    return host || !port ? [] : [{ field, probe, action, port }];
  });
}

/** The ports that a container is known to listen on. */
export const portsOf = (container: Container): number[] => [
  ...(container.ports ?? []).map(({ containerPort }) => containerPort),
  ...networkProbes(container).map(({ port }) => port),
];

export function withProbesRedirected(container: Container, agentPort: number): Container {
  const redirected = networkProbes(container).map(({ field, probe: { httpGet: _, tcpSocket, grpc, ...timing } }) => [
    field,
    { ...timing, httpGet: { path: pathOf(container, field), port: agentPort, scheme: "HTTP" } },
  ]);
  return { ...container, ...Object.fromEntries(redirected) };
}

/** The argument that tells the agent what to probe. It has no `$`, since Kubernetes would expand `$(NAME)` in it. */
export function probesArguments(containers: readonly Container[]): string[] {
  const probes = containers.flatMap((container) =>
    networkProbes(container).map(({ field, probe, action, port }) => [
      pathOf(container, field),
      { [action]: { ...probe[action], port }, timeoutSeconds: probe.timeoutSeconds || 1 },
    ]),
  );
  return probes.length > 0 ? [FLAG + JSON.stringify(Object.fromEntries(probes)).replaceAll("$", "\\u0024")] : [];
}

function probesGivenTo(sidecar: Container | undefined): z.output<typeof probesSchema> {
  try {
    return probesSchema.parse(
      JSON.parse(sidecar?.args?.find((each) => each.startsWith(FLAG))?.slice(FLAG.length) ?? ""),
    );
  } catch {
    return {};
  }
}

/** Returns a function that gives a container the probes that it had before that sidecar was injected. */
export function probeRestorer(sidecar: Container | undefined): (container: Container) => Container {
  const originals = probesGivenTo(sidecar);
  return (container) => {
    const restored = PROBE_FIELDS.flatMap((field) => {
      const [{ httpGet, ...timing } = {}, path] = [container[field], pathOf(container, field)];
      const { timeoutSeconds: _, ...action } = originals[path] ?? {};
      return httpGet?.path === path && path in originals ? [[field, { ...timing, ...action }]] : [];
    });
    return { ...container, ...Object.fromEntries(restored) };
  };
}
