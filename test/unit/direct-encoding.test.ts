import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import protojson from "protobufjs/ext/protojson.js";
import { expect, test } from "vitest";
import { createChecker } from "../../pkg/envoy/check.ts";
import { codecFor } from "../../pkg/envoy/codec.ts";
import { createDirectEncoder } from "../../pkg/envoy/direct.ts";
import { SentNode } from "../../pkg/envoy/node.ts";
import { MESSAGE_NAMES } from "../../pkg/envoy/types.ts";

const codec = codecFor();
const nodeType = codec.type("envoy.config.core.v3.Node");
const [check, direct] = [createChecker(nodeType.root), createDirectEncoder(nodeType.root)];

const GOLDEN = join(import.meta.dirname, "../golden");
const samples = readdirSync(GOLDEN, { recursive: true, encoding: "utf8" }).flatMap((path) => {
  const kind = /\.(clusters|endpoints|listeners|routes)\.json$/.exec(path)?.[1];
  const list = kind ? JSON.parse(readFileSync(join(GOLDEN, path), "utf8")) : [];
  return list.map((json) => ({ type: codec.type(MESSAGE_NAMES[kind]), json }));
});

/** Whether the direct encoder took the message. If so, the checker and protojson must agree with it. */
function agrees(type, json): boolean {
  const [ours, theirs] = [0, 1].map(() => ({ clusters: [], routes: [], secrets: [] }));
  const bytes = direct(type, json, ours);
  if (!bytes) return false;
  const expected = type.encode(protojson.fromJson(type, check(type, json, theirs))).finish();
  expect(bytes.toString("hex")).toBe(Buffer.from(expected).toString("hex"));
  for (const kind in ours) expect(new Set(ours[kind])).toEqual(new Set(theirs[kind]));
  return true;
}

test("most golden resources are written directly, to the same bytes", () => {
  expect(samples.filter(({ type, json }) => agrees(type, json)).length).toBeGreaterThan(samples.length * 0.7);
});

test("a resource larger than the encoder's buffer", () => {
  const domains = Array.from({ length: 3000 }, (_, index) => `${"é".repeat(index % 90)}.${index}`);
  expect(agrees(codec.type(MESSAGE_NAMES.routes), { name: "r", virtualHosts: [{ name: "v", domains }] })).toBe(true);
});

const places = (value) =>
  typeof value === "object" ? Object.keys(value).flatMap((key) => [[value, key], ...places(value[key])]) : [];
const NUMBERS = [0, -0, 1, -1, 0.5, 101, 70_000, 2 ** 31, 2 ** 53, Number.NaN];
const TEXTS = ["", "0s", "1.5s", "-1s", "7", "a\nb", "é😀", "\ud800", "(?=a)", "constructor", "x".repeat(200)];
const ODD = [...NUMBERS, ...TEXTS, undefined, null, true, false, [], [null], [""], {}, { 10: "a", 9: "b" }];

test("it accepts nothing that the checker and protojson refuse", () => {
  let taken = 0;
  const edit = fc.tuple(fc.nat(), fc.nat(), fc.nat(), fc.boolean());
  fc.assert(
    fc.property(fc.noBias(edit), ([sample, place, choice, addField]) => {
      const { type, json: original } = samples[sample % samples.length];
      const json = structuredClone(original);
      const all = places(json);
      const [parent, key] = all[place % all.length];
      const others = places(samples[choice % samples.length].json).filter(([other]) => key in other);
      const [other, otherKey] = others[place % others.length] ?? [];
      if (addField && other) parent[otherKey] = other[otherKey];
      else parent[key] = ODD[choice % ODD.length];
      taken += Number(agrees(type, json));
    }),
    { seed: 1, numRuns: Number(process.env.PROPERTY_RUNS ?? 3000) },
  );
  expect(taken).toBeGreaterThan(300);
});

test("a node's extensions are found without decoding them all, and are all there when read", () => {
  const extensions = [
    { name: "ab", category: "c", typeUrls: ["x", "y".repeat(200), "a"] },
    { name: "b", disabled: true },
    { name: "é", category: "c" },
    { name: "a", version: { version: { majorNumber: 1 } } },
    {},
  ];
  const node = { id: "id", extensions, clientFeatures: ["f"] };
  const { bytes } = codec.encode("envoy.config.core.v3.Node", node);
  const sent = new SentNode(codec, bytes);
  expect(["ab", "a", "b", "c", "é", "x", "id", "f", "z"].filter((name) => sent.has(name))).toEqual(["ab", "a", "é"]);
  expect(sent.slim).toEqual({ id: "id", clientFeatures: ["f"] });
  expect(JSON.parse(JSON.stringify(sent.whole))).toEqual(node);
  expect(() => new SentNode(codec, bytes.subarray(0, 30))).toThrow();
});
