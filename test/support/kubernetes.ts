// Short ways to write Kubernetes' resources. A port is written `53/UDP`, or `53/UDP:5353` with its target.

function parsedPort(text: string) {
  const [, port, protocol, target = port] = /^(\d+)\/(\w*)(?::(\d+))?$/.exec(text)!;
  return {
    name: `${protocol.toLowerCase() || "unset"}-${port}`,
    port: Number(port),
    protocol: protocol || undefined,
    target: Number(target),
  };
}

export function balancedService(name: string, ports: string[], spec: object = {}, annotations: object = {}) {
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name, namespace: "apps", annotations },
    spec: {
      type: "LoadBalancer",
      ports: ports.map(parsedPort).map(({ target: _, ...port }) => ({ ...port, targetPort: port.name })),
      ...spec,
    },
  };
}

export interface Pod {
  address: string;
  zone?: string;
  nodeName?: string;
  ready?: boolean;
  serving?: boolean;
  terminating?: boolean;
}

export function endpointSlice(service: string, ports: string[], pods: Pod[], suffix = "1") {
  return {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: { name: `${service}-${suffix}`, namespace: "apps", labels: { "kubernetes.io/service-name": service } },
    addressType: pods[0]?.address.includes(":") ? "IPv6" : "IPv4",
    ports: ports.map(parsedPort).map(({ name, protocol, target }) => ({ name, protocol, port: target })),
    endpoints: pods.map(({ address, zone, nodeName, ready, serving, terminating }) => ({
      addresses: [address],
      zone,
      nodeName,
      conditions: { ready, serving, terminating },
    })),
  };
}

export const loadBalancer = (addresses: string[], spec: object = {}) => ({
  type: "LoadBalancer",
  name: "internal",
  spec: { addresses, ...spec },
});

export const spillover = (mode: string, ratio?: number) => ({
  "meshloom.io/zonal-spillover": mode,
  ...(ratio !== undefined && { "meshloom.io/zonal-spillover-ratio": String(ratio) }),
});
