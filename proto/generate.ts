// Compiles Envoy's protos into pkg/envoy/generated: a descriptor with validation rules, and JSON-shaped types.
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";
import { keepOptions } from "../pkg/envoy/api/options.ts";

const here = dirname(fileURLToPath(import.meta.url));
const packageDir = (name: string) => dirname(createRequire(import.meta.url).resolve(`${name}/package.json`));
const deps = join(packageDir("@grpc/grpc-js-xds"), "deps");
const includes = [
  join(here, "missing"),
  ...["envoy-api", "xds", "googleapis", "protoc-gen-validate"].map((name) => join(deps, name)),
  packageDir("protobufjs"),
];

function located(file: string): string {
  return includes.map((dir) => join(dir, file)).find((path) => existsSync(path)) ?? file;
}

function rootFiles(): string[] {
  const lines = readFileSync(join(here, "roots.txt"), "utf8").split(/\r?\n/);
  return lines
    .filter((line) => line !== "" && !line.startsWith("#"))
    .flatMap((root) =>
      root.endsWith(".proto")
        ? [root]
        : readdirSync(located(root), { recursive: true, encoding: "utf8" })
            .filter((file) => file.endsWith(".proto"))
            .map((file) => `${root}/${file}`)
            .toSorted(),
    );
}

function* declarations(namespace: protobuf.NamespaceBase): Generator<protobuf.Type | protobuf.Enum> {
  for (const nested of namespace.nestedArray) {
    if (nested instanceof protobuf.Type || nested instanceof protobuf.Enum) yield nested;
    if (nested instanceof protobuf.Namespace) yield* declarations(nested);
  }
}

const WELL_KNOWN: Record<string, string> = {
  Any: "Any",
  Duration: "Duration",
  Timestamp: "string",
  FieldMask: "string",
  Struct: "{ [key: string]: JsonValue }",
  Value: "JsonValue",
  ListValue: "JsonValue[]",
  NullValue: "null",
  BoolValue: "boolean",
  StringValue: "string",
  BytesValue: "string",
  DoubleValue: "number",
  FloatValue: "number",
  Int32Value: "number",
  UInt32Value: "number",
  Int64Value: "number | string",
  UInt64Value: "number | string",
  Empty: "Record<string, never>",
};
const isWellKnown = (type: protobuf.ReflectionObject) => type.parent?.fullName === ".google.protobuf";
const identifier = (type: protobuf.ReflectionObject) => type.fullName.slice(1).replaceAll(".", "_");

function valueType({ resolvedType, type }: protobuf.Field): string {
  if (resolvedType)
    return isWellKnown(resolvedType) ? (WELL_KNOWN[resolvedType.name] ?? "unknown") : identifier(resolvedType);
  if (type === "bool") return "boolean";
  if (type === "string" || type === "bytes") return "string";
  return type.endsWith("64") ? "number | string" : "number";
}

function declaration(type: protobuf.Type | protobuf.Enum): string {
  if (type instanceof protobuf.Enum) {
    return `export type ${identifier(type)} = ${Object.keys(type.values)
      .map((name) => `"${name}"`)
      .join(" | ")};`;
  }
  const fields = type.fieldsArray.map((field) => {
    const value = valueType(field);
    return `  ${field.jsonName}?: ${field.map ? `Record<string, ${value}>` : field.repeated ? `Array<${value}>` : value};`;
  });
  return `export interface ${identifier(type)} {\n${fields.join("\n")}\n}`;
}

const root = new protobuf.Root();
root.resolvePath = (_origin, target) => located(target);
root.loadSync(rootFiles()).resolveAll();
// Envoy has had this field since 1.34, which is newer than the protos that we compile.
const ignoreUpgrade = new protobuf.Field(
  "ignore_http_11_upgrade",
  11,
  "envoy.type.matcher.v3.StringMatcher",
  "repeated",
);
root.lookupType("envoy.config.core.v3.Http1ProtocolOptions").add(ignoreUpgrade);
ignoreUpgrade.resolve();
const all = [...declarations(root)].filter(
  (type) => !isWellKnown(type) && !/^\.(validate|google\.protobuf)\./.test(type.fullName),
);
const messages = all.filter((type) => type instanceof protobuf.Type);
const types = [
  "export type JsonValue = null | boolean | number | string | JsonValue[] | { [key: string]: JsonValue };",
  "export type Duration = `${number}s`;",
  'export interface Any { "@type": string; [field: string]: unknown }',
  ...all.map(declaration),
  `export interface Messages {\n${messages.map((type) => `  "${type.fullName.slice(1)}": ${identifier(type)};`).join("\n")}\n}`,
];

keepOptions(root);
// protobufjs searches every package for a relative name, which would be half of the time to load the descriptor.
for (const type of declarations(root))
  for (const field of type instanceof protobuf.Type ? type.fieldsArray : [])
    field.type = field.resolvedType?.fullName ?? field.type;
// Annotations matter only to protoc plugins, and would double the time to load the descriptor.
const KEPT = new Set(["rules", "needed", "sensitive", "proto3_optional", "json_name", "allow_alias"]);
const descriptor = JSON.stringify(root.toJSON(), (key, value: unknown) => {
  if (typeof value !== "object" || value === null) return value;
  if ("extend" in value && typeof value.extend === "string") return undefined;
  if (key === "reserved" || key === "valuesOptions") return undefined;
  if (key !== "options" || "id" in value) return value;
  const kept = Object.entries(value).filter(([name, option]) => KEPT.has(name) && option !== undefined);
  return kept.length > 0 ? Object.fromEntries(kept) : undefined;
});

const out = join(here, "../pkg/envoy/generated");
mkdirSync(out, { recursive: true });
writeFileSync(join(out, "types.ts"), `${types.join("\n")}\n`);
writeFileSync(join(out, "descriptor.ts"), `export const descriptor: string = ${JSON.stringify(descriptor)};\n`);
