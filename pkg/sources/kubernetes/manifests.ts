// What a cluster needs before the control plane can run on it. The chart has a copy, which `make chart` updates.
import { z } from "zod";
import { LOAD_BALANCER } from "../../model/kinds/load-balancer.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { EXTERNAL_SERVICE } from "../../model/kinds/services.ts";
import type { Kind } from "../../model/resource.ts";
import { isPolicyKind } from "../../policy/kind.ts";
import { isObject } from "../../util/plain.ts";
import { GATEWAY_GROUP } from "../gateway-api/schema.ts";
import { STORE_SECRETS } from "../stores/kubernetes.ts";
import {
  customCollection,
  customCollections,
  customKinds,
  DEFINITIONS,
  fullName,
  NATIVE_COLLECTIONS,
  POD_COLLECTION,
  WEBHOOK_CONFIGURATIONS,
  ROUTE_COLLECTIONS,
  type Collection,
} from "./collections.ts";
import { APPLIED } from "./conditions.ts";
import { LEASE_NAME } from "./lease.ts";

type Schema = Record<string, unknown>;

const NAME = "meshloom";
const RBAC = "rbac.authorization.k8s.io";
const CLUSTER_SCOPED = new Set([MESH.name, EXTERNAL_SERVICE.name, LOAD_BALANCER.name]);

// Without this the API server drops a misspelt field, and a policy would apply with a part missing.
const KEEP_UNKNOWN = { "x-kubernetes-preserve-unknown-fields": true };
const LIMITS = ["enum", "minimum", "maximum", "minItems", "maxItems", "required"];
const TYPES = new Set<unknown>(["string", "number", "integer", "boolean", "array", "object"]);

/** Kubernetes wants one type at each place and no references, so unions and recursion are left for us to check. */
function structural(node: unknown): Schema {
  const schema = isObject(node) ? node : {};
  const { type, description, properties, additionalProperties, items, prefixItems } = schema;
  const described = typeof description === "string" && { description };
  if (!TYPES.has(type)) return { ...described, nullable: true, ...KEEP_UNKNOWN };
  const limits = LIMITS.filter((key) => key in schema && Math.abs(Number(schema[key])) !== Number.MAX_SAFE_INTEGER).map(
    (key) => [key, schema[key]],
  );
  const own: Schema = { ...described, type, ...Object.fromEntries(limits) };
  if (type === "array") return { ...own, items: structural(prefixItems ? {} : items) };
  if (type !== "object") return own;
  if (!isObject(properties)) return { ...own, additionalProperties: structural(additionalProperties) };
  const fields = Object.entries(properties).map(([key, field]) => [key, structural(field)]);
  return { ...own, properties: Object.fromEntries(fields), ...KEEP_UNKNOWN };
}

const column = (name: string, field: string, priority = 0) => ({
  name,
  type: "string",
  jsonPath: `.status.conditions[?(@.type=="${APPLIED}")].${field}`,
  priority,
});

const POLICY_STATUS = {
  subresources: { status: {} },
  additionalPrinterColumns: [
    column(APPLIED, "status"),
    column("Reason", "reason"),
    column("Message", "message", 1),
    { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
  ],
};

function definition(defined: Kind) {
  const { name: kind, schema } = defined;
  const collection = customCollection(kind);
  const { group, version, plural } = collection;
  const spec = structural(z.toJSONSchema(schema, { io: "input", unrepresentable: "any" }));
  const openAPIV3Schema = { type: "object", properties: { mesh: { type: "string" }, spec }, ...KEEP_UNKNOWN };
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: DEFINITIONS.kind,
    metadata: { name: fullName(collection) },
    spec: {
      group,
      scope: CLUSTER_SCOPED.has(kind) ? "Cluster" : "Namespaced",
      names: { kind, plural, singular: kind.toLowerCase(), categories: [NAME] },
      versions: [
        {
          name: version,
          served: true,
          storage: true,
          schema: { openAPIV3Schema },
          ...(isPolicyKind(defined) && POLICY_STATUS),
        },
      ],
    },
  };
}

const rule = (group: string, resources: string[], verbs: string[]) => ({ apiGroups: [group], resources, verbs });

const statusOf = ({ plural }: Collection) => `${plural}/status`;

function boundRole(kind: "Role" | "ClusterRole", namespace: string, rules: object[]) {
  const common = { apiVersion: `${RBAC}/v1`, metadata: { name: NAME, ...(kind === "Role" && { namespace }) } };
  const subjects = [{ kind: "ServiceAccount", name: NAME, namespace }];
  return [
    { kind, ...common, rules },
    { kind: `${kind}Binding`, ...common, roleRef: { apiGroup: RBAC, kind, name: NAME }, subjects },
  ];
}

/** A definition for each kind, and a service account in the namespace that may do what `run` does and no more. */
export function clusterManifests(kinds: ReadonlyMap<string, Kind>, namespace: string): object[] {
  const read = [
    ...NATIVE_COLLECTIONS,
    ...POD_COLLECTION.companions,
    DEFINITIONS,
    ...customCollections(kinds),
    ...ROUTE_COLLECTIONS,
  ];
  const policies = [...kinds.values()].filter(isPolicyKind).map(({ name }) => customCollection(name));
  const reading = [...new Set(read.map(({ group }) => group))].map((group) =>
    rule(
      group,
      read.flatMap((each) => (each.group === group ? each.plural : [])),
      ["list", "watch"],
    ),
  );
  return [
    ...customKinds(kinds).map(definition),
    ...(namespace === "default" ? [] : [{ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } }]),
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: NAME, namespace } },
    ...boundRole("ClusterRole", namespace, [
      ...reading,
      rule("", ["services/status"], ["patch"]),
      rule("kuma.io", policies.map(statusOf), ["patch"]),
      rule(GATEWAY_GROUP, ROUTE_COLLECTIONS.map(statusOf), ["patch"]),
      rule("", ["events"], ["create"]),
      { ...rule("admissionregistration.k8s.io", WEBHOOK_CONFIGURATIONS, ["get", "patch"]), resourceNames: [NAME] },
      rule("authentication.k8s.io", ["tokenreviews"], ["create"]),
    ]),
    ...boundRole("Role", namespace, [
      // RBAC cannot limit `create` to a name.
      rule("coordination.k8s.io", ["leases"], ["create"]),
      { ...rule("coordination.k8s.io", ["leases"], ["get", "update"]), resourceNames: [LEASE_NAME] },
      rule("", ["secrets"], ["list", "watch", "create"]),
      { ...rule("", ["secrets"], ["get", "update"]), resourceNames: STORE_SECRETS },
    ]),
  ];
}
