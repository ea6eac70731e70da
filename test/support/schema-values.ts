// Seeded values that a zod schema accepts, with as many extreme and odd ones as it lets through.
import { z } from "zod";

const NUMBERS = [0, 1, 2, 3, 0.000_001, 0.5, 99.999_99, 100, 200, 429, 599, 65_535, 65_537, 1e6, 2 ** 31, 2 ** 32 - 1];
const DURATIONS = ["0s", "1ns", "999us", "1ms", "1.5ms", "49ms", "50ms", "1s", "1h", "600h", "876000h"];
const TEXTS = [
  ["", " ", "a", "A-b", "a.b", "a b", " a", "a,b", "*", "host", ":path", "content-length", "x-envoy-original-path"],
  ["%", "%%", "100%", "%REQ(a)%", "%DURATION%", "%KUMA_MESH%", "%START_TIME(%s)%", "%REQ(a?b):9%"],
  ["%PATH(x)%", "%GRPC_STATUS(x)%", "%METADATA(x)%", "%COMMON_DURATION(x)%", "%ENVIRONMENT(x):99999999999999999999%"],
  ["%PATH(NQ:ORIG):0%", "%GRPC_STATUS(NUMBER)%", "%REQ(a:b)%", "%FILTER_STATE(a:FIELD:b)%", "%COALESCE(1)%"],
  [
    "\\",
    "\\1",
    '"',
    "'",
    "$1",
    "{",
    "(",
    "a\0b",
    "a\tb",
    "a\nb",
    "a\rb",
    "a\x01b",
    "a\x7Fb",
    "é",
    "日本",
    "😀",
    "\uD800",
  ],
  ["/", "//", "/a", "/a/", "/a/b", "/%", "/\\1", "/é", "/a\0", "/a\x01", "/a?b", "/..", ".*", "\\C", "\\x{100}"],
  ["cGluZw==", "AA==", "503", "5xx", "1kbps", "999999999Gbps", "1.9", "spiffe://default/a", "spiffe://default/"],
  ["x".repeat(256), "x".repeat(16_384), "%".repeat(16_384), "é".repeat(9000), `/${"x".repeat(70_000)}`],
].flat();

export interface Chance {
  /** From 0 up to, but not including, 1. */
  next(): number;
  pick<Item>(items: readonly Item[]): Item;
}

export function seededChance(seed: number): Chance {
  let state = (Math.imul(seed, 0x9e_37_79_b1) >>> 1) + 1;
  const next = () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
  return { next, pick: (items) => items[Math.floor(next() * items.length)]! };
}

const leaves = new WeakMap<z.ZodType, unknown[]>();

/** The stock values that the schema accepts, and the choices and bounds that it states itself. */
function leafValues(schema: z.ZodType): unknown[] {
  if (leaves.has(schema)) return leaves.get(schema)!;
  const stated: unknown[] = [];
  JSON.stringify(z.toJSONSchema(schema, { io: "input", unrepresentable: "any" }), (key, value) => {
    if (["enum", "const", "minimum", "maximum"].includes(key)) stated.push(value);
    return value;
  });
  const all = new Set([...stated.flat(), true, false, ...NUMBERS, ...DURATIONS, ...TEXTS]);
  const accepted = [...all].filter((value) => schema.safeParse(value).success);
  leaves.set(schema, accepted);
  return accepted;
}

/** `given` may return the candidates for a field, by its dotted path without list positions. */
export function schemaValue(root: z.ZodType, chance: Chance, given: (path: string) => unknown[] | undefined): any {
  function draw(schema: any, path: string): unknown {
    const { def } = schema;
    const candidates = given(path);
    if (candidates) return chance.pick(candidates);
    if (def.innerType) return draw(def.innerType, path);
    if (def.type === "lazy") return draw(def.getter(), path);
    if (def.type === "pipe" && def.in.def.type === "transform") return draw(def.out, path);
    if (def.type === "pipe" && def.in.def.type === "object") return drawObject(schema, def.in.shape, path);
    if (def.type === "object") return drawObject(schema, def.shape, path);
    if (def.type === "record") return { [chance.pick(TEXTS) || "a"]: draw(def.valueType, `${path}.*`) };
    if (def.type !== "array") return chance.pick(leafValues(schema));
    // Only a recursive schema gets this deep.
    const length = path.split(".").length > 10 ? 0 : chance.pick([0, 1, 1, 1, 2, 2, 3]);
    return Array.from({ length }, () => draw(def.element, path)).filter((item) => item !== undefined);
  }

  /** Draws again each field that the schema objects to, or any field if it names none. */
  function drawObject(schema: z.ZodType, shape: Record<string, z.ZodType>, path: string): unknown {
    const value: Record<string, unknown> = {};
    let keys = Object.keys(shape);
    for (let tries = 0; tries < 20; tries++) {
      for (const key of keys) {
        const [field, at] = [shape[key]!, `${path}.${key}`];
        const drawn = !given(at) && field.isOptional() && chance.next() < 0.45 ? undefined : draw(field, at);
        if (drawn === undefined) delete value[key];
        else value[key] = drawn;
      }
      const issues = schema.safeParse(value).error?.issues;
      if (!issues) return value;
      keys = [...new Set(issues.map((issue) => String(issue.path[0] ?? chance.pick(Object.keys(shape)))))];
    }
    return undefined;
  }

  return draw(root, "");
}
