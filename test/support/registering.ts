// Proxies that bring their own Dataplanes.
import { envoyBootstrap } from "../../pkg/envoy/bootstrap.ts";
import { securedClient } from "./access.ts";
import { HOST } from "./network.ts";

/** An instance of a tagged HTTP service, with a proxy on `port` in front of an app on `servicePort`. */
export const instance = (name: string, service: string, port: number, servicePort: number, inbound: object = {}) => ({
  type: "Dataplane",
  name,
  networking: {
    address: HOST,
    inbound: [{ port, servicePort, tags: { "kuma.io/service": service, "kuma.io/protocol": "http" }, ...inbound }],
  },
});

/** A raw client whose node carries the Dataplane, as our bootstrap would write it. */
export function registering(xds: string, dataplane: any, { token, metadata }: { token?: string; metadata?: any } = {}) {
  const id = `${dataplane.mesh ?? "default"}.${dataplane.name}`;
  const { node } = envoyBootstrap({ id, xds, dataplane, health: true, metadata });
  return securedClient({ xds, mode: "delta", node, token });
}

/** The ports of a service's ready endpoints. */
export const readyPorts = (plane: any, service: string): number[] =>
  plane
    .mesh()
    .endpoints(service)
    .flatMap(({ ready, port }: any) => (ready ? port : []));
