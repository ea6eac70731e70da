// Where each kind lives in the API.
import { KUMA_GUARD_KINDS } from "../../model/kinds/index.ts";
import { ENDPOINT_SLICE, NODE, SERVICE, SERVICE_NAME_LABEL } from "../../model/kinds/kubernetes.ts";
import { LOAD_BALANCER } from "../../model/kinds/load-balancer.ts";
import { WORKLOAD } from "../../model/kinds/services.ts";
import { SECRET } from "../../model/kinds/tls.ts";
import { LABELS, pluralOf, type Kind } from "../../model/resource.ts";
import { GATEWAY_GROUP, ROUTE_SCHEMAS } from "../gateway-api/schema.ts";
import type { ApiObject } from "./api.ts";
import { metadataOf, podOf } from "./pods/pod.ts";

export interface Collection {
  readonly kind: string;
  /** Empty for the core group. */
  readonly group: string;
  readonly version: string;
  readonly plural: string;
  /** Without this, every namespace. */
  readonly namespace?: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
  readonly metadataOnly?: boolean;
  /** Gives what is kept of each object, as its `kept`. All else but its name and version is dropped. */
  readonly keep?: (object: ApiObject) => object;
  /** If the roles do not allow reading it, that is a warning, and the rest of the cluster is served. */
  readonly optional?: boolean;
  /** Requests fail while a change to one goes unseen, so a broken watch is tried again sooner. */
  readonly urgent?: boolean;
  /** These are read only once this one has been. */
  readonly companions?: readonly Collection[];
}

export const SERVICES: Collection = { kind: SERVICE.name, group: "", version: "v1", plural: "services" };

const metadataOnly = (kind: string, group: string): Collection => ({
  kind,
  group,
  version: "v1",
  plural: pluralOf(kind),
  metadataOnly: true,
  keep: metadataOf,
  optional: true,
});

/** The injector gives each Pod this label, so the others are never sent to us. */
export const POD_COLLECTION = {
  kind: "Pod",
  group: "",
  version: "v1",
  plural: "pods",
  labelSelector: LABELS.mesh,
  keep: podOf,
  optional: true,
  urgent: true,
  companions: [metadataOnly("Namespace", ""), metadataOnly("ReplicaSet", "apps"), metadataOnly("Job", "batch")],
} satisfies Collection;

export const NATIVE_COLLECTIONS: readonly Collection[] = [
  SERVICES,
  {
    kind: ENDPOINT_SLICE.name,
    group: "discovery.k8s.io",
    version: "v1",
    plural: "endpointslices",
    labelSelector: SERVICE_NAME_LABEL,
  },
  { kind: NODE.name, group: "", version: "v1", plural: "nodes", metadataOnly: true },
  POD_COLLECTION,
];

export const ROUTE_COLLECTIONS: readonly Collection[] = Object.keys(ROUTE_SCHEMAS).map((kind) => ({
  kind,
  group: GATEWAY_GROUP,
  version: "v1",
  plural: pluralOf(kind),
  optional: true,
}));

export const isRouteObject = ({ apiVersion }: ApiObject): boolean => apiVersion === `${GATEWAY_GROUP}/v1`;

export const DEFINITIONS: Collection = {
  kind: "CustomResourceDefinition",
  group: "apiextensions.k8s.io",
  version: "v1",
  plural: "customresourcedefinitions",
  metadataOnly: true,
};

export const secretsOfType = (type: string, namespace: string): Collection => ({
  kind: SECRET.name,
  group: "",
  version: "v1",
  plural: "secrets",
  namespace,
  fieldSelector: `type=${type}`,
});

/** Roles that an earlier release printed lack these, and a cluster that had Kuma defines them all the same. */
const OPTIONAL_KINDS = new Set(["HostnameGenerator", "MeshMetric", "MeshOpenTelemetryBackend", "MeshPassthrough"]);

export function customCollection(kind: string): Collection {
  const group = kind === LOAD_BALANCER.name ? "meshloom.io" : "kuma.io";
  return { kind, group, version: "v1alpha1", plural: pluralOf(kind), optional: OPTIONAL_KINDS.has(kind) };
}

/** A Secret is no custom resource. A Workload says nothing that we need. */
export const customKinds = (kinds: ReadonlyMap<string, Kind>): Kind[] =>
  [...kinds.values()].filter((kind) => kind !== SECRET && kind !== WORKLOAD);

/** Also Kuma's guards that no plugin provides: where they exist, they must fail closed. */
export const customCollections = (kinds: ReadonlyMap<string, Kind>): Collection[] =>
  [...new Set([...customKinds(kinds).map(({ name }) => name), ...KUMA_GUARD_KINDS])].toSorted().map(customCollection);

export const apiVersionOf = ({ group, version }: Collection): string => (group ? `${group}/${version}` : version);

/** For a custom resource, this is also the name of its definition. */
export const fullName = ({ group, plural }: Collection): string => (group ? `${plural}.${group}` : plural);

export const WEBHOOK_CONFIGURATIONS = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
