// A cluster's objects, given to an engine with no API server in between.
import { Engine, type EngineOptions } from "../../pkg/control-plane/engine.ts";
import { ClusterObjects, type KubernetesOptions } from "../../pkg/control-plane/kubernetes.ts";
import { POD_COLLECTION } from "../../pkg/sources/kubernetes/collections.ts";
import { idOf } from "../../pkg/sources/kubernetes/mirror.ts";

export function directCluster(options: KubernetesOptions = {}, engineOptions: EngineOptions = {}) {
  const engine = new Engine(engineOptions);
  engine.pods.options = options;
  const objects = new ClusterObjects(engine);
  const kept = (object) => {
    const keep = [POD_COLLECTION, ...POD_COLLECTION.companions].find(({ kind }) => kind === object.kind)?.keep;
    return keep ? { kept: keep(object) } : object;
  };
  return {
    engine,
    put: (...written: any[]) => objects.take(new Map(written.map((each) => [idOf(each.kind, each), kept(each)]))),
    remove: (...gone: any[]) => objects.take(new Map(gone.map((each) => [idOf(each.kind, each), undefined]))),
  };
}

export interface PodSketch {
  namespace?: string;
  labels?: object;
  annotations?: object;
  ports?: object[];
  ready?: boolean;
  sidecarReady?: boolean;
  metadata?: object;
  spec?: object;
  status?: object;
}

/** As the injector leaves it. `web-1` has the label `app: web`. */
export function injectedPod(name: string, podIP: string | undefined, sketch: PodSketch = {}) {
  const {
    namespace = "shop",
    ports = [{ name: "http", containerPort: 8080 }],
    ready = true,
    sidecarReady = true,
  } = sketch;
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      name,
      namespace,
      uid: `uid-${name}`,
      labels: { app: name.split("-")[0], "kuma.io/mesh": "default", ...sketch.labels },
      annotations: {
        "kuma.io/sidecar-injected": "true",
        "kuma.io/transparent-proxying": "enabled",
        ...sketch.annotations,
      },
      ...sketch.metadata,
    },
    spec: {
      serviceAccountName: "default",
      initContainers: [{ name: "kuma-sidecar", image: "meshloom", restartPolicy: "Always" }],
      containers: [{ name: "app", image: "app", ports }],
      ...sketch.spec,
    },
    status: {
      podIP,
      phase: "Running",
      initContainerStatuses: [{ name: "kuma-sidecar", ready: sidecarReady }],
      containerStatuses: [{ name: "app", ready }],
      ...sketch.status,
    },
  };
}

export const podService = (name: string, clusterIP: string, spec: object = {}, metadata: object = {}) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, namespace: "shop", ...metadata },
  spec: {
    clusterIP,
    selector: { app: name },
    ports: [{ name: "http", port: 80, targetPort: 8080, appProtocol: "http" }],
    ...spec,
  },
});

/** Each endpoint is a Pod's name, its address and its conditions. */
export const podSlice = (service: string, pods: [string, string, object?][], port = 8080, namespace = "shop") => ({
  apiVersion: "discovery.k8s.io/v1",
  kind: "EndpointSlice",
  metadata: { name: `${service}-1`, namespace, labels: { "kubernetes.io/service-name": service } },
  addressType: "IPv4",
  ports: [{ name: "http", port }],
  endpoints: pods.map(([name, address, conditions = {}]) => ({
    addresses: [address],
    conditions,
    targetRef: { kind: "Pod", name, namespace },
  })),
});

export const meshedNamespace = (name = "shop", labels: object = {}) => ({
  apiVersion: "v1",
  kind: "Namespace",
  metadata: { name, labels: { "kuma.io/sidecar-injection": "enabled", ...labels } },
});
