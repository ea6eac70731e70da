// What the page is told. It is all that leaves the server for it: no spec, key or Secret has a place here.

export interface PortView {
  id: string;
  port: number | null;
  transport: string;
  protocol: string;
  reason: string;
  /** `pending`: some endpoint's proxy has yet to take its certificate, so callers still use plaintext. */
  tls: "off" | "pending" | "permissive" | "strict";
  endpoints: number;
  ready: number;
}

/** A node of the graph. A `client` calls others and serves nothing; what is `missing` is called but does not exist. */
export interface ServiceView {
  id: string;
  name: string;
  role: "service" | "external" | "client" | "balancer" | "missing";
  protocol: string;
  labels: Record<string, string>;
  hostnames: string[];
  addresses: string[];
  ports: PortView[];
  /** Over all its ports. An endpoint that both a MeshService and a tag lead to counts once. */
  endpoints: number;
  ready: number;
}

export interface Callee {
  to: string;
  protocol: string;
  /** For a route's backend, the name of the service whose traffic the route sends there. */
  via?: string;
}

/** Each caller calls each callee. Where everyone reaches everything, a list of pairs would grow with the mesh squared. */
export interface CallGroup {
  callers: string[];
  callees: Callee[];
}

export interface NackView {
  type: string;
  message: string;
  /** The user's resources behind what was rejected. */
  sources: string[];
}

export interface ProxyView {
  id: string;
  /** One that is only `connected` has its stream on another replica. */
  state: "rejected" | "waiting" | "pending" | "synced" | "connected" | "offline";
  /** Since when it is offline, or when its token expires. */
  note?: string;
  /** Such as `envoy, delta`. */
  client: string;
  zone: string;
  /** Ids of nodes. */
  services: string[];
  nacks: NackView[];
}

export interface DiagnosticView {
  severity: "error" | "warning";
  code: string;
  resource: string | null;
  file: string | null;
  line: number | null;
  field: string | null;
  message: string;
}

export interface Overview {
  revision: number;
  mesh: string;
  meshes: string[];
  /** False if resources name this mesh but there is no Mesh, as happens when the name is misspelt. */
  isDeclared: boolean;
  services: ServiceView[];
  /** No callee is in two groups. */
  calls: CallGroup[];
  proxies: ProxyView[];
  /** Of every mesh, since a misspelt `mesh:` puts a resource in another. Errors first, up to a limit. */
  diagnostics: DiagnosticView[];
  diagnosticCount: number;
}

export interface ZoneView {
  zone: string | null;
  total: number;
  ready: number;
  /** The unready first, up to a limit. */
  endpoints: { address: string; name: string; ready: boolean }[];
}

/** One service's endpoints: by the id of each of its ports, and then by zone. */
export type EndpointsView = Record<string, ZoneView[]>;
