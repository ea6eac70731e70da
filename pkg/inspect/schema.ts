// A JSON Schema for editors, made from the schemas that read the resources.
import { z } from "zod";
import { KUMA_GUARD_KINDS, KUMA_KINDS } from "../model/kinds/index.ts";
import type { Kind } from "../model/resource.ts";
import { isObject } from "../util/plain.ts";

type Schema = Record<string, unknown>;

const TEXT = { type: ["string", "number", "boolean"] };
const TEXT_MAP = { type: ["object", "null"], additionalProperties: { type: [...TEXT.type, "null"] } };
const RESOURCE = { $ref: "#" };

const UNIVERSAL = {
  type: { type: "string" },
  name: TEXT,
  mesh: TEXT,
  labels: TEXT_MAP,
  annotations: TEXT_MAP,
  creationTime: true,
  modificationTime: true,
  kri: true,
  status: true,
};

const KUBERNETES = {
  apiVersion: { type: "string" },
  kind: { type: "string" },
  mesh: TEXT,
  metadata: {
    type: "object",
    required: ["name"],
    properties: { name: TEXT, namespace: TEXT, labels: TEXT_MAP, annotations: TEXT_MAP },
  },
  spec: true,
  status: true,
};

/** An empty field is read as an absent one. */
function orNull(schema: unknown): unknown {
  if (!isObject(schema) || Object.keys(schema).length === 0) return schema;
  const { type, enum: choices, anyOf } = schema;
  if (Array.isArray(anyOf)) return { ...schema, anyOf: [...anyOf, { type: "null" }] };
  if (type === undefined || "const" in schema) return { anyOf: [schema, { type: "null" }] };
  const types = [...new Set([type, "null"].flat())];
  return { ...schema, type: types, ...(Array.isArray(choices) && { enum: [...choices, null] }) };
}

/** Brings zod's rendering into line with how resources are read. */
function adjusted(node: unknown, root: string): unknown {
  if (Array.isArray(node)) return node.map((item) => adjusted(item, root));
  if (!isObject(node)) return node;
  const schema = Object.fromEntries(Object.entries(node).map(([key, item]) => [key, adjusted(item, root)]));
  if (typeof schema.$ref === "string") schema.$ref = schema.$ref.replace(/^#/, root);
  if (schema.type !== "object") return schema;
  if (!isObject(schema.properties)) return { ...schema, additionalProperties: orNull(schema.additionalProperties) };
  const required = Array.isArray(schema.required) ? schema.required : [];
  const fields = Object.entries(schema.properties).map(([key, item]) => [
    key,
    required.includes(key) ? item : orNull(item),
  ]);
  return { additionalProperties: false, ...schema, properties: Object.fromEntries(fields) };
}

function specSchema({ name, schema }: Kind): Schema {
  const { $schema: _, ...json } = z.toJSONSchema(schema, { target: "draft-7", io: "input", unrepresentable: "any" });
  return adjusted(json, `#/definitions/${name}`) as Schema;
}

const having = (key: string, schema: Schema) => ({ type: "object", required: [key], properties: { [key]: schema } });

const closed = (properties: Schema, required: unknown[]) => ({
  type: "object",
  properties,
  required,
  additionalProperties: false,
});

/** In draft 7, which is what editors read best. It knows shapes, and leaves the finer rules to `validate`. */
export function resourceSchema(known: ReadonlyMap<string, Kind>): Schema {
  const kinds = [...known.values()].map((kind) => ({ ...kind, spec: specSchema(kind) }));
  const names = [...new Set([...known.keys(), ...KUMA_KINDS, ...KUMA_GUARD_KINDS])].toSorted();
  const withSpec = (envelope: Schema, required: string[], name: string, spec: Schema) =>
    closed({ ...envelope, spec: orNull({ $ref: `#/definitions/${name}` }) }, [
      ...required,
      ...(Array.isArray(spec.required) && spec.required.length > 0 ? ["spec"] : []),
    ]);
  /* oxlint-disable unicorn/no-thenable -- `then` is JSON Schema's keyword */
  const when = (condition: Schema, then: unknown, otherwise?: unknown) => ({ if: condition, then, else: otherwise });
  /* oxlint-enable unicorn/no-thenable */

  const universal = kinds.map(({ name, flat, spec }) =>
    when(
      having("type", { const: name }),
      flat && isObject(spec.properties)
        ? closed({ ...UNIVERSAL, ...spec.properties }, ["name", spec.required ?? []].flat())
        : withSpec(UNIVERSAL, ["name"], name, spec),
    ),
  );
  const kubernetes = kinds.map(({ name, spec }) =>
    when(having("kind", { const: name }), withSpec(KUBERNETES, ["metadata"], name, spec)),
  );
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "A Meshloom resource, in Universal or Kubernetes form",
    type: ["object", "array", "null"],
    items: RESOURCE,
    properties: { items: { type: ["array", "null"], items: RESOURCE } },
    ...when(
      having("apiVersion", { type: "string" }),
      when(having("apiVersion", { type: "string", pattern: "^(kuma|meshloom)\\.io/" }), {
        ...having("kind", { anyOf: [{ enum: names }, { type: "string", pattern: "List$" }] }),
        allOf: kubernetes,
      }),
      when({ type: "object", not: { required: ["items"] } }, { ...having("type", { enum: names }), allOf: universal }),
    ),
    definitions: Object.fromEntries(kinds.map(({ name, spec }) => [name, spec])),
  };
}
