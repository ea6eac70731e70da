// The kubelet's probes of a Pod's containers, as the injector hands them to the agent.

export interface HttpProbe {
  port: number;
  path?: string | undefined;
  scheme?: string | undefined;
  httpHeaders?: { name: string; value: string }[] | undefined;
}

/** As Kubernetes writes one, with one of the three actions, and a number in place of a port's name. */
export interface Probe {
  httpGet?: HttpProbe | undefined;
  tcpSocket?: { port: number } | undefined;
  grpc?: { port: number; service?: string | undefined } | undefined;
  timeoutSeconds?: number | undefined;
}

/** By the path at which the kubelet asks the agent for each. */
export type Probes = Record<string, Probe>;

/** Where the same port answers for the sidecar itself. */
export const SIDECAR_PROBE_PATH = "/ready";
