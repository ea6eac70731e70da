// Reads a FileDescriptorSet into the form that our own descriptor has, with the options that we act on under plain names.
import { readFileSync, statSync } from "node:fs";
import protobuf from "protobufjs";
import { isObject } from "../../util/plain.ts";
import type { Declaration } from "./merge.ts";

/** A `google.protobuf.FileDescriptorSet`: the path of its file, or its bytes. */
export type EnvoyApi = string | Uint8Array;

interface FieldDescriptor {
  name: string;
  number: number;
  label: string;
  type: string;
  typeName?: string;
  jsonName?: string;
  oneofIndex?: number;
  proto3Optional?: boolean;
  options?: { rules?: object; sensitive?: boolean; xdsSensitive?: boolean; packed?: boolean };
}

interface EnumDescriptor {
  name: string;
  value?: { name: string; number?: number }[];
}

interface MessageDescriptor {
  name: string;
  field?: FieldDescriptor[];
  nestedType?: MessageDescriptor[];
  enumType?: EnumDescriptor[];
  oneofDecl?: { name: string; options?: { needed?: boolean } }[];
  options?: { mapEntry?: boolean };
}

interface FileDescriptor {
  name?: string;
  package?: string;
  syntax?: string;
  messageType?: MessageDescriptor[];
  enumType?: EnumDescriptor[];
}

const MAX_MEGABYTES = 32;
/** The tag of `FileDescriptorSet.file`, its only field. */
const FILE_TAG = 0x0a;

/** The extensions `validate.rules`, `udpa.annotations.sensitive`, `xds.annotations.v3.sensitive` and `validate.required`. */
const EXTENSIONS = [
  ["FieldOptions", "rules", 1071, ".validate.FieldRules"],
  ["FieldOptions", "sensitive", 76569463, "bool"],
  ["FieldOptions", "xdsSensitive", 61008053, "bool"],
  ["OneofOptions", "needed", 1071, "bool"],
] as const;

export function readDescriptorSet(api: EnvoyApi): Uint8Array {
  const checkSize = (size: number) => {
    if (size === 0) throw new Error("is empty");
    if (size > MAX_MEGABYTES << 20) throw new Error(`is larger than ${MAX_MEGABYTES} MB`);
  };
  if (api instanceof Uint8Array) {
    checkSize(api.length);
    return api;
  }
  if (typeof api !== "string") throw new Error("is neither a path nor bytes");
  const stats = statSync(api, { throwIfNoEntry: false });
  if (!stats?.isFile()) throw new Error(stats ? "is not a file" : "does not exist");
  checkSize(stats.size);
  return readFileSync(api);
}

/** Our own descriptor has descriptor.proto and validate.proto, but not the extensions that join them. */
function fileDescriptorType({ nested: { google, validate } = {} }: Declaration): protobuf.Type {
  const root = new protobuf.Root().addJSON({ validate: validate! });
  root.define("google.protobuf", google?.nested?.protobuf?.nested);
  for (const [options, name, id, type] of EXTENSIONS)
    root.lookupType(`.google.protobuf.${options}`).add(new protobuf.Field(name, id, type));
  return root.resolveAll().lookupType(".google.protobuf.FileDescriptorProto");
}

/** Rules are spelt as they are in a .proto file. */
function snakeCased(value: unknown): unknown {
  if (!isObject(value)) return value;
  const snake = (key: string) => key.replaceAll(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [snake(key), snakeCased(item)]));
}

const typeOf = ({ type, typeName }: FieldDescriptor) => typeName ?? type.slice("TYPE_".length).toLowerCase();

function fieldJson(field: FieldDescriptor, { name: owner, nestedType = [] }: MessageDescriptor) {
  const { name: protoName, number: id, jsonName, options, typeName } = field;
  const entry = nestedType.find((each) => each.options?.mapEntry && typeName?.endsWith(`.${owner}.${each.name}`));
  const [keyType, type = typeOf(field)] = entry?.field?.map(typeOf) ?? [];
  return {
    id,
    type,
    keyType,
    protoName,
    jsonName,
    rule: field.label === "LABEL_REPEATED" && !entry ? "repeated" : undefined,
    options: {
      rules: snakeCased(options?.rules),
      sensitive: options?.sensitive ?? options?.xdsSensitive,
      packed: options?.packed,
      proto3_optional: field.proto3Optional,
    },
  };
}

function messageJson(message: MessageDescriptor) {
  const { field: fields = [], oneofDecl = [], nestedType, enumType } = message;
  const { camelCase } = protobuf.util;
  const oneofs = oneofDecl.map(({ name, options }, index) => {
    const members = fields.filter(({ oneofIndex }) => oneofIndex === index);
    return [camelCase(name), { oneof: members.map((field) => camelCase(field.name)), options }];
  });
  return {
    fields: Object.fromEntries(fields.map((field) => [camelCase(field.name), fieldJson(field, message)])),
    oneofs: Object.fromEntries(oneofs),
    nested: declarations(nestedType, enumType),
  };
}

const enumJson = ({ value = [] }: EnumDescriptor) => ({
  values: Object.fromEntries(value.map(({ name, number = 0 }) => [name, number])),
});

function declarations(
  messages: MessageDescriptor[] = [],
  enums: EnumDescriptor[] = [],
  edition?: string,
): Record<string, Declaration> {
  return Object.fromEntries([
    ...messages.filter((each) => !each.options?.mapEntry).map((each) => [each.name, { edition, ...messageJson(each) }]),
    ...enums.map((each) => [each.name, { edition, ...enumJson(each) }]),
  ]);
}

function fileJson({ package: name, syntax, messageType, enumType }: FileDescriptor): Declaration {
  const nested = declarations(messageType, enumType, syntax === "proto3" ? syntax : "proto2");
  const parts = name ? name.split(".") : [];
  return parts.reduceRight<Declaration>((inner, part) => ({ nested: { [part]: inner } }), { nested });
}

/** The declarations of each file in the set. Files are read one by one, so that junk is refused at its start. */
export function declarationsIn(bytes: Uint8Array, ours: Declaration): Declaration[] {
  const [type, reader, files] = [fileDescriptorType(ours), protobuf.Reader.create(bytes), [] as Declaration[]];
  try {
    while (reader.pos < reader.len) {
      if (reader.uint32() !== FILE_TAG) throw new Error("something other than a file");
      const file: FileDescriptor = type.toObject(type.decode(reader.bytes()), { longs: Number, enums: String });
      if (!file.name) throw new Error("a file without a name");
      files.push(fileJson(file));
    }
  } catch (error) {
    throw new Error(files.length > 0 ? "is cut short or damaged" : "is not a descriptor set", { cause: error });
  }
  return files;
}
