import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { adminClient } from "../../pkg/agent/admin.ts";
import { collect } from "../../pkg/agent/metrics/collect.ts";
import { joinFamilies } from "../../pkg/agent/metrics/join.ts";
import { normalizedSample, parseSample, readFamilies, writeFamilies } from "../../pkg/agent/metrics/exposition.ts";
import * as memory from "../../pkg/agent/metrics/memory.ts";
import { filterFamilies } from "../../pkg/agent/metrics/profiles.ts";
import { Spool, type StoredFamily } from "../../pkg/agent/metrics/spool.ts";
import { folderWith } from "../support/folder.ts";
import { HOST, httpBackend } from "../support/network.ts";

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) list.push(item);
  return list;
}

const lines = (...list: string[]) => `${list.join("\n")}\n`;
const LABELS = { mesh: "m" };

async function joined(envoy: string, applications: Record<string, string | string[]>) {
  const spool = new Spool(folderWith().dir);
  const stored: StoredFamily[] = [];
  for (const [name, chunks] of Object.entries(applications))
    for await (const family of readFamilies([chunks].flat()))
      stored.push(spool.keep({ ...family, lines: family.lines.map((line) => normalizedSample(line, name, LABELS)) }));
  const text = await all(writeFamilies(joinFamilies(readFamilies([envoy]), stored), LABELS));
  spool.close();
  return text.join("");
}

test("a metric that several sources have is described once, with its samples together", async () => {
  const app = lines("# TYPE shared counter", "shared 2", "# HELP own What it is.", "# TYPE own gauge", "own 3");
  const envoy = lines("# TYPE shared counter", "shared{} 1", "# TYPE last gauge", "last{} 0");
  expect(await joined(envoy, { a: `${app}# TYPE last gauge\nlast 9`, b: app })).toBe(
    lines(
      "# TYPE shared counter",
      'shared{mesh="m"} 1',
      'shared{mesh="m",meshloom_application="a"} 2',
      'shared{mesh="m",meshloom_application="b"} 2',
      "# TYPE last gauge",
      'last{mesh="m"} 0',
      'last{mesh="m",meshloom_application="a"} 9',
      "# HELP own What it is.",
      "# TYPE own gauge",
      'own{mesh="m",meshloom_application="a"} 3',
      'own{mesh="m",meshloom_application="b"} 3',
    ),
  );
});

test("a name that is taken by another type, by a histogram's part or by an added label gets exported_", async () => {
  const envoy = lines("# TYPE time histogram", 'time_bucket{le="+Inf"} 1', "time_sum 2", "time_count 1");
  const app = lines("# TYPE time gauge", 'time{mesh="own",exported_mesh="too"} 4', "time_count 5");
  expect((await joined(envoy, { a: app })).split("\n").slice(4, -1)).toEqual([
    "# TYPE exported_time gauge",
    'exported_time{mesh="m",exported_mesh="too",exported_exported_mesh="own",meshloom_application="a"} 4',
    "# TYPE exported_time_count untyped",
    'exported_time_count{mesh="m",meshloom_application="a"} 5',
  ]);
});

const ODD = [
  "\uFEFF# a comment\r",
  "  # TYPE a info\r",
  String.raw`a { b = "q\"}\\ é\n", c="", }  1e3  1700000000000` + "\r",
  "\r",
  "b\t-Inf",
  "c NaN",
  "d 1e999",
].join("\n");

test("text as clients really write it is read alike, wherever it is cut into chunks", async () => {
  const expected = lines(
    "# TYPE a untyped",
    String.raw`a{mesh="m",b="q\"}\\ é\n",c="",meshloom_application="a"} 1000 1700000000000`,
    ...Object.entries({ b: "-Inf", c: "NaN", d: "+Inf" }).map(
      ([name, value]) => `# TYPE ${name} untyped\n${name}{mesh="m",meshloom_application="a"} ${value}`,
    ),
  );
  await fc.assert(
    fc.asyncProperty(fc.nat(ODD.length), async (at) => {
      expect(await joined("", { a: [ODD.slice(0, at), ODD.slice(at)] })).toBe(expected);
    }),
    { seed: 1 },
  );
});

test.for([
  "<html>",
  "a",
  "a one",
  'a{b="1",b="2"} 1',
  'a{__name__="b"} 1',
  "a{b=1} 1",
  'a{b="1" c="2"} 1',
  "1a 1",
  "a 1 now",
])("%s is refused", (line) => expect(() => parseSample(line)).toThrow("is not in Prometheus's text format"));

test("a full disk costs a scrape only the applications' metrics", async () => {
  const [envoy, app] = [await httpBackend("envoy_server_live{} 1"), await httpBackend("own 3")];
  vi.spyOn(Spool.prototype, "keep").mockImplementation(() => {
    throw new Error("no space left");
  });
  vi.spyOn(memory, "limitGarbage").mockReturnValue();
  const config = { applications: [{ name: "app", host: HOST, port: app.port }], labels: LABELS, profiles: {} };
  const context = { admin: adminClient({ host: HOST, port: envoy.port }), workdir: folderWith().dir };
  const report = vi.fn();
  const families = await all(collect(config, context, report));
  expect(families.flatMap((each) => each.lines)).toEqual([
    "envoy_server_live{} 1",
    'meshloom_application_up{meshloom_application="app"} 0',
  ]);
  expect(report.mock.calls).toEqual([["scrape the application app", "no space left"]]);
});

test("a line that never ends is refused without being kept", async () => {
  let taken = 0;
  function* endless() {
    for (;;) yield (taken++, "x".repeat(1024));
  }
  await expect(all(readFamilies(endless()))).rejects.toThrow("longer than 64 KiB");
  expect(taken).toBe(65);
});

test("a long histogram comes in parts, none of which splits a series", async () => {
  const series = (id: number) => [`h_bucket{id="${id}",le="+Inf"} 1`, `h_count{id="${id}"} 1`, `h_sum{id="${id}"} 1`];
  const parts = await all(
    readFamilies([lines("# TYPE h histogram", ...Array.from({ length: 100 }, (_, id) => series(id)).flat())]),
  );
  expect(parts.map((part) => [part.type, part.lines.length])).toEqual(
    [66, 66, 66, 66, 36].map((size) => ["histogram", size]),
  );
});

test.for([
  [{}, ["a_rq"]],
  [{ exclude: [{ type: "Prefix", match: "a_" }], include: [{ type: "Contains", match: "the" }] }, ["other"]],
  [{ appendProfiles: [{ name: "None" }], include: [{ type: "Regex", match: "(?i)_RQ\\z" }] }, ["a_rq", "a_rq"]],
  [{ appendProfiles: [{ name: "None" }, { name: "All" }], exclude: [{ type: "Exact", match: "a_rq" }] }, ["other"]],
] as any[])("the profiles %j keep %j", async ([profiles, names]) => {
  const text = lines(
    'a_rq{envoy_cluster_name="orders"} 1',
    'a_rq{envoy_cluster_name="meshloom_otlp_x_4317"} 1',
    "other 1",
  );
  const kept = await all(filterFamilies(readFamilies([text]), profiles));
  expect(kept.flatMap((family) => family.lines.map(() => family.name))).toEqual(names);
});
