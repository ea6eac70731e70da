// Health, metrics, logs and shutdown, of the command as it is run.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { startedApi } from "../../pkg/api/server.ts";
import { adsClient } from "../support/ads-client.ts";
import { HOST } from "../support/network.ts";
import { ROOT } from "../support/project.ts";
import { caller, endpoint } from "../support/resources.ts";
import { running } from "../support/running.ts";
import { until } from "../support/wait.ts";

const FORGED = 'x"} 1\n{"level":"error","msg":"forged"}\r\u001b[2J\u009b2J\u2028\u202e<script>%s';
const UNSAFE = /[\p{Cc}\u2028\u202e]/u;

const mesh = (port = 80) => [endpoint("api-1", "api", "http", port), caller("web", { 1: "api" }), caller("idle", {})];

async function scraped({ get }) {
  const lines = (await (await get("/metrics")).text()).split("\n").filter((line) => /^[^#]/.test(line));
  return Object.fromEntries(
    lines.map((line) => [line.split(" ")[0].replace("meshloom_", ""), Number(line.split(" ")[1])]),
  );
}

test("while loading, it is alive but not ready", async () => {
  const api = await startedApi({ listen: `${HOST}:0` });
  onTestFinished(() => api.close());
  const [health, ready] = await Promise.all(
    ["healthz", "readyz"].map((path) => fetch(`http://${api.address}/${path}`)),
  );
  expect([health.status, ready.status, await ready.text()]).toEqual([200, 503, "loading\n"]);
});

test("the metrics count what proxies are sent and what they answer", async () => {
  const run = await running(mesh());
  const [delta, sotw, idle] = await Promise.all(
    [
      ["delta", "web"],
      ["sotw", "web"],
      ["delta", "idle"],
    ].map(([mode, name]) => adsClient({ xds: run.xds, mode, node: `default.${name}` }).follow()),
  );
  const replies = [delta, sotw, idle].flatMap((client) => client.replies);
  const ofType = (wanted) => replies.filter(({ type }) => type === wanted);
  const metrics = expect.poll(() => scraped(run), { timeout: 20_000 });
  await metrics.toMatchObject({
    'xds_streams{mode="delta"}': 2,
    'xds_streams{mode="sotw"}': 1,
    xds_streams_opened_total: 3,
    'xds_pushes_total{type="clusters"}': 3,
    'xds_pushed_bytes_total{type="clusters"}': ofType("clusters").reduce((sum, { bytes }) => sum + bytes, 0),
    'xds_acks_total{type="endpoints"}': 2,
    'xds_acks_total{type="routes"}': 2,
    'builds_total{type="clusters"}': 1,
    change_to_ack_seconds_count: 0,
  });
  const before = await scraped(run);
  expect(before['plugin_builds_total{plugin="MeshTimeout"}']).toBe(3);
  expect(before['event_loop_lag_seconds{percentile="100"}']).toBeGreaterThan(0);

  run.write(mesh(81));
  await metrics.toMatchObject({
    revision: before.revision + 1,
    'builds_total{type="clusters"}': 1,
    'builds_total{type="endpoints"}': 2,
    'xds_pushes_total{type="endpoints"}': 4,
    change_to_ack_seconds_count: 2,
    'change_to_ack_seconds_bucket{le="30"}': 2,
  });

  const hits = (await scraped(run))['plugin_cache_hits_total{plugin="MeshTimeout"}'];
  // Another zone is another class of proxies, for which the same three resources are found already built.
  const picky = adsClient({ xds: run.xds, mode: "delta", node: { id: "default.web", locality: { zone: "z" } } });
  picky.subscribe("clusters");
  picky.nack(await picky.next(), FORGED);
  adsClient({ xds: run.xds, mode: "delta", node: FORGED }).subscribe("clusters");
  delta.close();
  await metrics.toMatchObject({
    'xds_nacks_total{type="clusters"}': 1,
    xds_streams_rejecting: 1,
    xds_streams_waiting: 1,
    'xds_streams{mode="delta"}': 3,
    'plugin_builds_total{plugin="MeshTimeout"}': 3,
    'plugin_cache_hits_total{plugin="MeshTimeout"}': hits + 3,
  });
  expect(Object.keys(await scraped(run)), "no proxy or user's text adds a series").toEqual(Object.keys(before));

  const text = await (await run.get("/metrics")).text();
  expect(text).toMatch(/^# HELP meshloom_store_up .*database.*state folder/m);
  const names = Array.from(text.matchAll(/^# TYPE (\w+)/gm), ([, name]) => name);
  const manual = readFileSync(join(ROOT, "docs/operating.md"), "utf8");
  expect(new Set(manual.match(/(?<=`)(meshloom|process)_\w+(?=`)/g))).toEqual(new Set(names));
});

/** Has the text logged as part of a message and as a field, and returns the lines. */
async function loggedLines(options) {
  const run = await running([caller("web", { 1: FORGED })], options);
  adsClient({ xds: run.xds, mode: "delta", node: FORGED }).subscribe("clusters");
  await until(() => /proxy is waiting.*\r?\n/.test(run.log()));
  return run.log().trimEnd().split(/\r?\n/);
}

test("piped, the log is JSON lines, in which a user's text stays text", async () => {
  const lines = await loggedLines({});
  expect(lines.filter((line) => UNSAFE.test(line))).toEqual([]);
  const entries = lines.map((line) => JSON.parse(line));
  expect(entries).toContainEqual({
    level: "info",
    time: expect.any(Number),
    msg: "proxy connected",
    proxy: FORGED,
    mode: "delta",
  });
  expect(entries.filter(({ level }) => level === "error")).toEqual([]);
});

test("on a terminal, the log is for people, and a user's text cannot forge a line", async () => {
  const lines = await loggedLines({ terminal: true, env: { TERM: "xterm-256color" } });
  expect(lines[0]).not.toBe(stripVTControlCharacters(lines[0]));
  for (const line of lines) {
    const plain = line.replaceAll(/\p{Cc}\[\d+m/gu, "");
    expect(plain).toMatch(/^\d\d:\d\d:\d\d (INFO|WARN) {2}\w/);
    expect(plain).not.toMatch(UNSAFE);
  }
  expect(stripVTControlCharacters(lines.join("\n"))).toContain('INFO  proxy connected proxy="x\\"} 1\\n{');
});

test("the log level leaves out what is below it", async () => {
  const lines = await loggedLines({ env: { MESHLOOM_LOG_LEVEL: "warn" } });
  expect(new Set(lines.map((line) => JSON.parse(line).level))).toEqual(new Set(["warn"]));
});

test("after SIGTERM it is not ready, but serves on for the delay", async () => {
  const run = await running(mesh(), { flags: ["--shutdown-delay", "3600"] });
  const client = await adsClient({ xds: run.xds, mode: "delta", node: "default.web" }).follow();
  run.child.kill("SIGTERM");
  await until(async () => (await (await run.get("/readyz")).text()) === "draining\n");
  expect([(await run.get("/readyz")).status, (await run.get("/healthz")).status]).toEqual([503, 200]);
  run.write(mesh(8181));
  await until(() => JSON.stringify([...client.held.endpoints]).includes("8181"));
});

test("then its streams end, so that proxies go elsewhere, and it exits with 0", async () => {
  const run = await running(mesh(), { flags: ["--shutdown-delay", "0.05"] });
  const client = await adsClient({ xds: run.xds, mode: "delta", node: "default.web" }).follow();
  await run.get("/gui/data");
  run.child.kill("SIGTERM");
  expect(await client.ended).toMatchObject({ code: 14, details: "the server is shutting down" });
  expect(await run.exited).toEqual([0, null]);
});
