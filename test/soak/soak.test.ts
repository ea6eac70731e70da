// One control plane under everything at once, for a long time: `make soak ARGS='--minutes 5'`.
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { expect, test, vi } from "vitest";
import { startReplica } from "../interop/replica.ts";
import { securedClient, SERVER_NAME } from "../support/access.ts";
import { startAgent, type RunningAgent } from "../support/agent.ts";
import { apiAt } from "../support/api.ts";
import { grpcBackend, grpcClient, HOST, httpBackend, nextPort, tcpBackend } from "../support/network.ts";
import { project } from "../support/project.ts";
import { caller, endpoint } from "../support/resources.ts";
import { ALLOW_ALL, CA_EXTENSIONS, mtlsMesh, opensslCertificate } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { httpCall, tcpCall } from "../xds/envoy/load.ts";
import { EDIT_HEADER, EDITS } from "./edits.ts";

const args = process.env.SOAK_ARGS?.match(/\S+/g) ?? [];
const { minutes } = parseArgs({ args, options: { minutes: { type: "string", default: "30" } } }).values;
const SECONDS = Number(minutes) * 60;
if (!(SECONDS >= 180 && SECONDS <= 72_000)) throw new Error(`--minutes ${minutes} is not from 3 to 1200`);

/** Of certificates and tokens alike. */
const LIFE_SECONDS = 30;
/** The time between one action of a kind and the next. */
const EVERY_MS = { call: 50, edit: 400, simulated: 400, instance: 20_000 };
const SAMPLES = 30;
const GROWTH_AT_MOST = 2 ** 20;

const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1];
const sumOf = (text: string, line: RegExp) =>
  Array.from(text.matchAll(line)).reduce((sum, [, value]) => sum + Number(value), 0);
const megabytes = (bytes: number) => (bytes / 2 ** 20).toFixed(2);

async function startPlane() {
  const ca = opensslCertificate("ca", CA_EXTENSIONS);
  const server = opensslCertificate("server", [`subjectAltName=DNS:${SERVER_NAME},IP:${HOST}`], ca);
  const { dir, write, meshloom } = project({
    // This Mesh also has no default policies, and so no retries.
    "mesh.json": [mtlsMesh({ dpCert: { rotation: { expiration: `${LIFE_SECONDS}s` } } }), ALLOW_ALL],
    ca: ca.certificate,
    cert: server.certificate,
    key: server.key,
  });
  const headers = { authorization: `Bearer ${(await meshloom("token --operator soak")).stdout}` };
  vi.stubEnv("NODE_OPTIONS", `--expose-gc --import ${new URL("probe.mjs", import.meta.url).href}`);
  vi.stubEnv("SOAK_SAMPLE_MS", String((SECONDS * 1000) / SAMPLES));
  const flags = { "-f": "mesh.json", "--state": ".meshloom", "--tls-cert": "cert", "--tls-key": "key" };
  const replica = await startReplica(...Object.entries(flags).flatMap(([flag, file]) => [flag, `${dir}/${file}`]));
  const { xds } = replica;
  // Each agent leads a process group of its own, which Ctrl-C does not reach.
  const agents: RunningAgent[] = [];
  process.once("SIGINT", () => {
    for (const { child } of agents) child.kill("SIGKILL");
  });
  const send = apiAt(replica.api, { ca: ca.certificate, headers, agent: undefined });

  async function call(line: string, body?: unknown) {
    const answer = await send(line, { body });
    if (answer.status! >= 300) throw new Error(`${line}: ${answer.status} ${answer.raw}`);
    return answer;
  }

  /** Each instance gets a new one, since none can start with a token that has expired. */
  async function tokenFor({ networking }) {
    const tags = { "kuma.io/service": networking.inbound.map((each) => each.tags["kuma.io/service"]) };
    return (await call("POST /tokens/dataplane", { mesh: "default", tags, validFor: `${LIFE_SECONDS}s` })).raw;
  }

  return {
    call,
    entries: (message: string) =>
      Array.from(replica.log().matchAll(new RegExp(`^\\{.*${message}.*\\}$`, "gm")), ([line]) => JSON.parse(line)),
    metric: async (name: string) => sumOf((await call("GET /metrics")).raw, new RegExp(`^${name}\\b.* (.+)$`, "gm")),
    async startProxy(dataplane) {
      write(dataplane.name, await tokenFor(dataplane));
      const credentials = ["--ca-cert", `${dir}/ca`, "--token-file", `${dir}/${dataplane.name}`];
      const agent = startAgent(xds, dataplane, ["--drain-time", "2", ...credentials]);
      agents.push(agent);
      await agent.ready();
      return agent;
    },
    /** A raw xDS client that registers, takes its configuration and its certificate, and stays for a moment. */
    async simulateProxy(dataplane) {
      const node = { id: `default.${dataplane.name}`, metadata: { "dataplane.resource": JSON.stringify(dataplane) } };
      const client = securedClient({
        xds,
        mode: "delta",
        node,
        caCert: ca.certificate,
        token: await tokenFor(dataplane),
      });
      await client.follow();
      client.subscribe("secrets", ["identity", "mesh_trust"]);
      await until(() => client.held.secrets.size === 2);
      await sleep(1000);
      client.close();
      // The client itself is kept until the test ends.
      client.replies.length = 0;
      for (const table of Object.values(client.held)) table.clear();
    },
  };
}

/** A Dataplane with an inbound for each `[service, protocol, app's port]`, and these outbounds. */
function sidecar(name: string, inbounds: [string, string, number][], outbounds = {}, port = nextPort) {
  const inbound = inbounds.flatMap(
    ([service, protocol, servicePort]) =>
      endpoint(name, service, protocol, port(), { servicePort, serviceAddress: HOST }).networking.inbound,
  );
  return { type: "Dataplane", name, networking: { ...caller(name, outbounds).networking, inbound } };
}

test(`${minutes} minutes fail no request, and leave the heap flat`, { timeout: (SECONDS + 600) * 1000 }, async () => {
  const plane = await startPlane();
  const editsSeen = new Set();
  const app = await httpBackend("app", ({ headers }, response) => {
    app.requests.length = 0;
    editsSeen.add(headers[EDIT_HEADER]);
    // Slow enough that requests are in flight whenever something changes.
    setTimeout(() => response.end(), 30);
  });
  const [grpcApp, tcpApp] = [await grpcBackend("app"), await tcpBackend("app")];
  const startInstance = (n: number) =>
    plane.startProxy(
      sidecar(`orders-${n}`, [
        ["orders", "http", app.port],
        ["orders-grpc", "grpc", grpcApp.port],
        ["orders-tcp", "tcp", tcpApp.port],
      ]),
    );
  // The first of these stays to the end, as the caller does, so that what a long stream gathers shows too.
  const [veteran, ...instances] = [await startInstance(0), await startInstance(1)];
  const [http, grpc, tcp] = [nextPort(), nextPort(), nextPort()];
  const outbounds = { [http]: "orders", [grpc]: "orders-grpc", [tcp]: "orders-tcp", [nextPort()]: "simulated" };
  const web = await plane.startProxy(sidecar("web", [["web", "http", app.port]], outbounds));

  const stat = async (agent: RunningAgent, filter: string) =>
    sumOf(await agent.admin(`/stats?filter=${filter}`), /: (\d+)$/gm);
  async function checkProxy(agent: RunningAgent) {
    expect(await stat(agent, "(update_rejected|upstream_rq_retry)$"), "NACKs and retries").toBe(0);
    expect(agent.envoyPids(), "Envoy's starts").toHaveLength(1);
  }

  const done: Record<string, number> = {};
  const failures: string[] = [];
  const [started, cpuAtStart] = [performance.now(), await plane.metric("process_cpu_seconds_total")];
  const elapsed = () => (performance.now() - started) / 1000;
  const fail = (name: string, error: unknown) => failures.push(`${elapsed().toFixed(1)} s, ${name}: ${String(error)}`);
  /** Acts on a steady beat until the end, or until anything has failed. With `overlap`, it does not wait for the last action. */
  async function repeat(name: string, everyMs: number, act: (n: number) => Promise<unknown>, overlap = false) {
    const pending = new Set<Promise<unknown>>();
    done[name] = 0;
    for (let n = 1; elapsed() < SECONDS && failures.length === 0; n++) {
      const action = act(n).then(
        () => done[name]++,
        (error: unknown) => fail(name, error),
      );
      pending.add(action);
      void action.then(() => pending.delete(action));
      await Promise.all([sleep(everyMs), overlap || action]);
    }
    await Promise.all(pending);
  }

  async function replaceInstance(n: number) {
    instances.push(await startInstance(n + 1));
    if (instances.length <= 2) return;
    const leaving = instances.shift()!;
    await checkProxy(leaving);
    leaving.child.kill("SIGTERM");
    expect(await leaving.exited).toEqual([0, null]);
  }

  /** Every other one is the only instance of a new service. Nothing calls them. */
  const simulate = (n: number) =>
    plane.simulateProxy(
      sidecar(
        `simulated-${n}`,
        [[n % 2 ? "simulated" : `service-${n}`, "http", 80]],
        { 81: "orders" },
        () => 1000 + (n % 8000),
      ),
    );

  /** In turn, each kind of policy is made under a new name, changed, and deleted. */
  async function edit(n: number) {
    const [kind, round] = [(n - 1) % EDITS.length, Math.floor((n - 1) / EDITS.length)];
    const resource = { ...EDITS[kind](n), name: `edit-${kind}-${Math.floor(round / 3)}` };
    const path = `/meshes/default/${resource.type.toLowerCase().replace(/y$/, "ie")}s/${resource.name}`;
    const { headers } = await (round % 3 === 2 ? plane.call(`DELETE ${path}`) : plane.call(`PUT ${path}`, resource));
    await plane.call(`GET /_revisions/${String(headers["meshloom-revision"])}/acknowledged`);
  }

  const serials = new Map([web, veteran].map((agent) => [agent, new Set()]));
  async function noteCertificates() {
    for (const [agent, seen] of serials)
      for (const { cert_chain: chain } of JSON.parse(await agent.admin("/certs")).certificates)
        for (const { serial_number: serial } of chain) seen.add(serial);
  }

  const grpcCall = grpcClient(`${HOST}:${grpc}`, { "grpc.enable_retries": 0 });
  await Promise.all([
    repeat("HTTP requests on a kept connection", EVERY_MS.call, httpCall(http, true)),
    repeat("HTTP requests on new connections", EVERY_MS.call, httpCall(http)),
    repeat("gRPC calls", EVERY_MS.call, () => grpcCall()),
    repeat("TCP connections", EVERY_MS.call * 2, tcpCall(tcp)),
    repeat("instances started under the agent", EVERY_MS.instance, replaceInstance),
    repeat("simulated instances", EVERY_MS.simulated, simulate, true),
    repeat("edits acknowledged", EVERY_MS.edit, edit),
    repeat("looks at the certificates", 5000, noteCertificates),
  ]);

  const samples = plane.entries('"msg":"memory"').slice(0, SAMPLES);
  const cpu = (await plane.metric("process_cpu_seconds_total")) - cpuAtStart;
  const fewest = (count: (agent: RunningAgent) => number) => Math.min(count(web), count(veteran));
  const editRounds = (SECONDS * 1000) / EVERY_MS.edit / EDITS.length;
  // Each is counted where it took effect, and must reach a quarter of what the beat would give on an idle machine.
  const evidence: Record<string, [counted: number, expected: number]> = {
    "registrations in the log": [plane.entries("proxy registered").length, (SECONDS * 1000) / EVERY_MS.simulated],
    "route edits that reached the app": [editsSeen.size - 1, (editRounds * 2) / 3],
    "listener updates in the caller's Envoy": [await stat(web, "listener_(modified|in_place_updated)$"), editRounds],
    "certificates in each lasting Envoy": [fewest((agent) => serials.get(agent)!.size), SECONDS / LIFE_SECONDS / 0.75],
    "token renewals by each lasting agent": [
      fewest((agent) => agent.entries("renewed the token").length),
      SECONDS / LIFE_SECONDS / 0.5,
    ],
  };
  // The first third is for warming up.
  const thirds = [1, 2].map((at) =>
    median(samples.slice((at * SAMPLES) / 3, ((at + 1) * SAMPLES) / 3).map(({ held }) => held)),
  );
  const growth = thirds[1] - thirds[0];
  console.log(
    [
      ...Object.entries(done).map(([name, count]) => `${name}: ${count}`),
      ...Object.entries(evidence).map(([name, [count]]) => `${name}: ${count}`),
      `failures: ${failures.length}`,
      `the control plane's CPU: ${((cpu / elapsed()) * 100).toFixed(0)}% of a core`,
      `resident, MiB: ${samples.map(({ rss }) => megabytes(rss).slice(0, -3)).join(" ")}`,
      `compiled code, MiB: ${samples.map(({ code }) => megabytes(code)).join(" ")}`,
      `all else that is held after a collection, MiB: ${samples.map(({ held }) => megabytes(held)).join(" ")}`,
      `from the median of the middle third to that of the last: ${megabytes(growth)} MiB, of ${megabytes(GROWTH_AT_MOST)} allowed`,
    ].join("\n"),
  );

  expect(failures).toEqual([]);
  for (const agent of [web, veteran, ...instances]) await checkProxy(agent);
  expect(await plane.metric("meshloom_xds_nacks_total"), "NACKs").toBe(0);
  expect(plane.entries('"level":"error"')).toEqual([]);
  expect(await stat(web, "cluster.*orders.*ssl.handshake$"), "mutual TLS handshakes").toBeGreaterThanOrEqual(
    done["TCP connections"],
  );
  for (const [name, [counted, expected]] of Object.entries(evidence))
    expect(counted, name).toBeGreaterThan(expected / 4);
  // All that left are forgotten. If the machine stalled, a service's last instance has five minutes to come back.
  await until(async () => expect(await plane.metric("meshloom_registrations")).toBe(instances.length + 2), 330_000);
  expect(growth, "the heap's growth in bytes").toBeLessThan(GROWTH_AT_MOST);
});
