// Definitions that let an API server hold Gateway API's routes, and short ways to write routes.
const GROUP = "gateway.networking.k8s.io";
const ANYTHING = { type: "object", "x-kubernetes-preserve-unknown-fields": true };

/** They check nothing and fill in no default, but have the status subresource. */
export const GATEWAY_API_CRDS = ["HTTPRoute", "GRPCRoute"].map((kind) => ({
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: {
    name: `${kind.toLowerCase()}s.${GROUP}`,
    // The API server refuses a definition under k8s.io without it.
    annotations: { "api-approved.kubernetes.io": "unapproved, for tests" },
  },
  spec: {
    group: GROUP,
    scope: "Namespaced",
    names: { kind, plural: `${kind.toLowerCase()}s` },
    versions: [
      { name: "v1", served: true, storage: true, subresources: { status: {} }, schema: { openAPIV3Schema: ANYTHING } },
    ],
  },
}));

export const serviceParent = (name: string, fields: object = {}) => ({ group: "", kind: "Service", name, ...fields });

const route =
  (kind: string) =>
  (name: string, namespace: string, parentRefs: object[], rules: object[], metadata: object = {}) => ({
    apiVersion: `${GROUP}/v1`,
    kind,
    metadata: { name, namespace, ...metadata },
    spec: { parentRefs, rules },
  });

export const httpRoute = route("HTTPRoute");
export const grpcRoute = route("GRPCRoute");
