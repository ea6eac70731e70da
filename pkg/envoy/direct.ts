// Checks and writes everyday messages in one pass, several times faster than the checker followed by protojson.
// It gives up on anything unusual or wrong, and leaves that to them, so they alone say what is refused and why.
import protobuf from "protobufjs";
import { isObject } from "../util/plain.ts";
import { messageNamed } from "./api/merge.ts";
import { typePlan, type FieldPlan, type References } from "./check.ts";
import { regexProblem } from "./regex.ts";
import { ruleProblem, type Rules } from "./rules.ts";

/** Appends a field, and returns false to give up. */
type Write = (value: unknown, depth: number) => boolean;

interface FieldWriter {
  id: number;
  /** Equal for fields that exclude each other. */
  group: object;
  name: string;
  plan: FieldPlan;
  write: Write | undefined;
}

const MAX_DEPTH = 24;
const [VARINT, FIXED_64, DELIMITED] = [0, 1, 2];
const DURATION = /^(\d{1,9})(?:\.(\d{1,9}))?s$/;
// Objects put keys that look like numbers first, whatever the order of sorting.
const AWKWARD_KEY = /^(\d|__proto__$)/;
const WRAPPER = /^(Bool|String|Double|U?Int\d\d)Value$/;
const giveUp: Write = () => false;

class Output {
  bytes = Buffer.allocUnsafeSlow(1 << 16);
  at = 0;

  reserve(size: number): void {
    if (this.at + size > this.bytes.length) this.bytes = Buffer.concat([this.bytes], 2 * (this.at + size));
  }

  varint(value: number): void {
    this.reserve(5);
    for (; value > 127; value >>>= 7) this.bytes[this.at++] = (value & 127) | 128;
    this.bytes[this.at++] = value;
  }

  tag(id: number, wireType: number): void {
    this.varint(id * 8 + wireType);
  }

  /** Starts a field whose length `close` fills in. */
  open(id: number): number {
    this.tag(id, DELIMITED);
    this.varint(0);
    return this.at;
  }

  close(start: number): true {
    const [end, length] = [this.at, this.at - start];
    let extra = 0;
    for (let rest = length; rest > 127; rest >>>= 7) extra++;
    this.reserve(extra + 5);
    if (extra > 0) this.bytes.copyWithin(start + extra, start, end);
    this.at = start - 1;
    this.varint(length);
    this.at = end + extra;
    return true;
  }

  string(id: number, text: string): boolean {
    const start = this.open(id);
    this.reserve(text.length * 3);
    const { bytes } = this;
    let seen = 0;
    for (let index = 0; index < text.length; index++) seen |= bytes[start + index] = text.charCodeAt(index);
    if (seen > 127 && !text.isWellFormed()) return false;
    this.at += seen > 127 ? bytes.write(text, start) : text.length;
    return this.close(start);
  }

  number(id: number, value: number): true {
    this.tag(id, VARINT);
    this.varint(value);
    return true;
  }
}

/** The bytes are the same as protojson's, and last until the next call. */
export function createDirectEncoder(
  root: protobuf.Root,
): (type: protobuf.Type, json: unknown, references: References) => Buffer | undefined {
  const out = new Output();
  const bodies = new Map<protobuf.Type, Write>();
  const packedTypes = new Map<string, protobuf.Type>();
  let found: References;

  /** With `always`, it writes a default value too. */
  function scalar(kind: string, id: number, always: boolean): Write {
    if (kind === "string")
      return (value) => typeof value === "string" && ((value === "" && !always) || out.string(id, value));
    if (kind === "bool") return (value) => typeof value === "boolean" && (!(value || always) || out.number(id, +value));
    if (kind === "double")
      return (value) => {
        if (typeof value !== "number" || !Number.isFinite(value) || Object.is(value, -0)) return false;
        if (value === 0 && !always) return true;
        out.tag(id, FIXED_64);
        out.reserve(8);
        out.at = out.bytes.writeDoubleLE(value, out.at);
        return true;
      };
    if (!/^u?int(32|64)$/.test(kind)) return giveUp;
    return (value) =>
      typeof value === "number" &&
      (value & 0x7fff_ffff) === value &&
      ((value === 0 && !always) || out.number(id, value));
  }

  const delimited =
    (id: number, body: Write): Write =>
    (value, depth) => {
      const start = out.open(id);
      return depth < MAX_DEPTH && body(value, depth + 1) && out.close(start);
    };

  function entries(id: number, write: Write, keyRules?: Rules): Write {
    return (map, depth) =>
      isObject(map) &&
      Object.keys(map)
        .toSorted()
        .every((key) => {
          if (AWKWARD_KEY.test(key) || ruleProblem(keyRules, key) !== undefined) return false;
          const start = out.open(id);
          return out.string(1, key) && write(map[key], depth) && out.close(start);
        });
  }

  const struct: Write = entries(
    1,
    delimited(2, (value, depth) => (typeof value === "string" ? out.string(3, value) : innerStruct(value, depth))),
  );
  const innerStruct = delimited(5, struct);

  const duration: Write = (value) => {
    const match = typeof value === "string" && DURATION.exec(value);
    if (!match) return false;
    const [seconds, nanos] = [Number(match[1]), match[2] ? Number(match[2].padEnd(9, "0")) : 0];
    return (seconds === 0 || out.number(1, seconds)) && (nanos === 0 || out.number(2, nanos));
  };

  function packedType(url: string): protobuf.Type | undefined {
    if (packedTypes.has(url)) return packedTypes.get(url);
    const type = url.startsWith("type.googleapis.com/") && messageNamed(root, url.slice(url.lastIndexOf("/") + 1));
    if (!type || type.parent?.name === "protobuf") return undefined;
    packedTypes.set(url, type);
    return type;
  }

  const any: Write = (value, depth) => {
    if (!isObject(value)) return false;
    const { "@type": url, ...body } = value;
    const type = typeof url === "string" && packedType(url);
    if (!type || !out.string(1, url)) return false;
    const [before, start] = [out.at, out.open(2)];
    if (!bodyOf(type)(body, depth)) return false;
    if (out.at === start) out.at = before;
    else out.close(start);
    return true;
  };

  function wellKnown({ name, fields }: protobuf.Type): Write {
    if (WRAPPER.test(name) && fields.value) return scalar(fields.value.type, 1, false);
    return name === "Any" ? any : name === "Duration" ? duration : name === "Struct" ? struct : giveUp;
  }

  function single({ field, reference, isRegex, checkSource }: FieldPlan, id: number, rules: Rules | undefined): Write {
    const type = field.resolvedType;
    const always = field.hasPresence || field.repeated || field.map;
    if (type instanceof protobuf.Enum) {
      const write = scalar("int32", id, always);
      return (value, depth) => {
        const number = typeof value === "string" ? type.values[value] : undefined;
        return ruleProblem(rules, number) === undefined && write(number, depth);
      };
    }
    const write = type ? delimited(id, bodyOf(type)) : scalar(field.type, id, always);
    if (!rules && !reference && !isRegex && !checkSource) return write;
    return (value, depth) => {
      if (!write(value, depth) || ruleProblem(rules, value) !== undefined) return false;
      if (checkSource) found.unanswerable ??= checkSource(value);
      if (typeof value !== "string") return true;
      if (reference && !found[reference].includes(value)) found[reference].push(value);
      return !isRegex || regexProblem(value) === undefined;
    };
  }

  function fieldWrite(plan: FieldPlan): Write {
    const { field, rules } = plan;
    if (field instanceof protobuf.MapField) {
      if (field.keyType !== "string") return giveUp;
      const write = entries(field.id, single(plan, 2, rules?.map?.values), rules?.map?.keys);
      return (map, depth) => write(map, depth) && ruleProblem(rules, map) === undefined;
    }
    if (!field.repeated) return single(plan, field.id, rules);
    // Lists of numbers are packed, so only an empty one is taken.
    const packed = field.type !== "string" && !(field.resolvedType instanceof protobuf.Type);
    const write = packed ? giveUp : single(plan, field.id, rules?.repeated?.items);
    return (list, depth) => {
      if (!Array.isArray(list)) return false;
      for (const item of list) if (!write(item, depth)) return false;
      return ruleProblem(rules, list) === undefined;
    };
  }

  function message(type: protobuf.Type): Write {
    const { byName, needed, neededOneofs } = typePlan(type);
    const required = [...needed.map(([name]) => [name]), ...neededOneofs];
    const writers = new Map<string, FieldWriter>();
    for (const plan of byName.values()) {
      const { id, jsonName: name, partOf } = plan.field;
      writers.set(name, { id, name, plan, group: partOf ?? plan, write: undefined });
    }
    return (json, depth) => {
      if (!isObject(json)) return false;
      // In order of number.
      const set: FieldWriter[] = [];
      for (const key in json) {
        if (json[key] === undefined || json[key] === null) continue;
        const writer = writers.get(key);
        if (!writer) return false;
        for (const other of set) if (other.group === writer.group) return false;
        let at = set.length;
        for (; at > 0 && set[at - 1]!.id > writer.id; at--) set[at] = set[at - 1]!;
        set[at] = writer;
      }
      for (const names of required) if (!set.some(({ name }) => names.includes(name))) return false;
      // Made on first use, since types refer to each other in circles.
      for (const writer of set) if (!(writer.write ??= fieldWrite(writer.plan))(json[writer.name], depth)) return false;
      return true;
    };
  }

  function bodyOf(type: protobuf.Type): Write {
    let body = bodies.get(type);
    if (!body) bodies.set(type, (body = type.parent?.name === "protobuf" ? wellKnown(type) : message(type)));
    return body;
  }

  return (type, json, references) => {
    found = references;
    out.at = 0;
    return bodyOf(type)(json, 0) ? out.bytes.subarray(0, out.at) : undefined;
  };
}
