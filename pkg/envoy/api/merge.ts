// Adds further protobuf declarations to our descriptor. Fields are matched by number, since that is what Envoy goes by.
import protobuf from "protobufjs";

type Options = Record<string, unknown>;

interface FieldJson {
  id: number;
  type: string;
  keyType?: string | undefined;
  rule?: string | undefined;
  protoName?: string | undefined;
  options?: Options | undefined;
}

/** A package, a message (with `fields`) or an enum (with `values`), in protobufjs's JSON form. */
export interface Declaration {
  nested?: Record<string, Declaration>;
  fields?: Record<string, FieldJson>;
  oneofs?: Record<string, { oneof: string[]; options?: Options | undefined }>;
  values?: Record<string, number>;
  options?: Options;
  edition?: string | undefined;
}

/** A type's name may be relative, so it can only be checked once every declaration is in place. */
type TypeCheck = (root: protobuf.Root) => void;

interface Merge {
  /** The additions are the API of the Envoy that will be served, so where they differ from ours they are right. */
  readonly overrides: boolean;
  readonly checks: TypeCheck[];
}

const own = <T>(record: Record<string, T>, key: string) => (Object.hasOwn(record, key) ? record[key] : undefined);
const kindOf = ({ fields, values }: Declaration) => (fields ? "a message" : values ? "an enum" : "a package");
const oneofOf = ({ oneofs = {} }: Declaration, key: string) =>
  Object.keys(oneofs).find((name) => oneofs[name]?.oneof.includes(key));

function checkName(name: string, path: string): void {
  if (!/^[A-Za-z_]\w*$/.test(name) || name === "__proto__")
    throw new Error(`${path}: ${JSON.stringify(name)} is not a valid name`);
}

/** protobufjs's own lookup also searches inner packages, and so finds types by names that Envoy does not know them by. */
export function messageNamed(root: protobuf.Root, name: string): protobuf.Type | undefined {
  let found: protobuf.ReflectionObject | null = root;
  for (const part of name.split(".")) found = found instanceof protobuf.Namespace ? found.get(part) : null;
  return found instanceof protobuf.Type ? found : undefined;
}

/** As it would be written in a .proto file, with a message or an enum under its full name. */
function typeText(message: protobuf.Type, { type, keyType, rule }: FieldJson): string {
  const name = Object.hasOwn(protobuf.types.basic, type) ? type : message.lookupTypeOrEnum(type).fullName.slice(1);
  return keyType ? `map<${keyType}, ${name}>` : rule === "repeated" ? `repeated ${name}` : name;
}

function removeField(message: Declaration, key: string): void {
  delete message.fields?.[key];
  for (const [name, group] of Object.entries(message.oneofs ?? {})) {
    group.oneof = group.oneof.filter((member) => member !== key);
    if (group.oneof.length === 0) delete message.oneofs?.[name];
  }
}

function mergeField(message: Declaration, added: Declaration, key: string, path: string, merge: Merge): void {
  const [fields, field, oneof] = [message.fields!, added.fields![key]!, oneofOf(added, key)];
  const name = field.protoName ?? key;
  checkName(key, path);
  const clash = (problem: string) => new Error(`${path}: the field ${name} = ${field.id} ${problem}`);
  const rivals = Object.entries(fields).filter(([other, { id }]) => id === field.id || other === key);
  const [knownKey, known] = rivals[0] ?? [key];

  merge.checks.push((root) => {
    const type = messageNamed(root, path)!;
    const [ours, theirs] = [merge.overrides ? field : (known ?? field), field].map((each) => typeText(type, each));
    if (ours !== theirs) throw clash(`is declared as ${theirs}, but it is ${ours}`);
  });

  if (known && !merge.overrides) {
    const [knownName, knownOneof] = [known.protoName ?? knownKey, oneofOf(message, knownKey)];
    if (known.id !== field.id) throw clash(`already has the number ${known.id}`);
    if (knownName !== name && knownKey !== key) throw clash(`has the number of ${knownName}`);
    if (oneof !== undefined && oneof !== knownOneof && !field.options?.proto3_optional)
      throw clash(`is declared in the oneof ${oneof}, but it is in ${knownOneof ?? "none"}`);
    // Its rules stay as they are, but whoever knows it for a secret is believed.
    if (field.options?.sensitive) known.options = { ...known.options, sensitive: true };
    return;
  }
  for (const [other] of rivals) removeField(message, other);
  // Nothing in a descriptor says what a string stands for. In Envoy's own packages, this name means an upstream cluster.
  const namesCluster = merge.overrides && !known && name === "cluster" && /^envoy\.(config|extensions)\./.test(path);
  fields[key] = namesCluster ? { ...field, options: { ...field.options, reference: "clusters" } } : field;
  if (oneof === undefined) return;
  checkName(oneof, path);
  const { options } = added.oneofs![oneof]!;
  const group = own((message.oneofs ??= {}), oneof) ?? { oneof: [], options };
  message.oneofs[oneof] = { oneof: [...group.oneof, key], options: merge.overrides ? options : group.options };
}

function mergeValues(target: Declaration, added: Declaration, path: string, { overrides }: Merge): void {
  const values = target.values!;
  const known = Object.entries(values);
  for (const [name, number] of Object.entries(added.values!)) {
    checkName(name, path);
    const [otherName, otherNumber] = known.find(([other]) => other === name) ??
      known.find(([, other]) => other === number) ?? [name, number];
    if (!overrides && (otherName !== name || otherNumber !== number))
      throw new Error(`${path}: the value ${name} = ${number} clashes with ${otherName} = ${otherNumber}`);
    values[name] = number;
  }
}

function mergeInto(target: Declaration, added: Declaration, path: string, merge: Merge): void {
  if (kindOf(target) !== kindOf(added)) throw new Error(`${path} is ${kindOf(target)}, not ${kindOf(added)}`);
  if (added.values) mergeValues(target, added, path, merge);
  for (const key of Object.keys(added.fields ?? {})) mergeField(target, added, key, path, merge);
  for (const [name, inner] of Object.entries(added.nested ?? {})) {
    // Services and extensions play no part in configuration.
    if ("methods" in inner || "extend" in inner) continue;
    checkName(name, path || "a package");
    const known = own((target.nested ??= {}), name);
    // The JSON reader has its own idea of each well-known type.
    if (known && path === "google.protobuf") continue;
    const { fields, values, edition } = inner;
    target.nested[name] = known ?? { edition, ...(fields && { fields: {} }), ...(values && { values: {} }) };
    mergeInto(target.nested[name], inner, path === "" ? name : `${path}.${name}`, merge);
  }
}

/** Throws for a clash of name or number. Each of the checks that it returns throws for a missing type, or a clash of types. */
export function mergeDeclarations(target: Declaration, added: readonly Declaration[], overrides: boolean): TypeCheck[] {
  const merge: Merge = { overrides, checks: [] };
  for (const each of added) mergeInto(target, each, "", merge);
  return merge.checks;
}
