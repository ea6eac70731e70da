// Ten instances are replaced one by one under load, with retries off, while the control plane fails.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { serverCertificates } from "../support/access.ts";
import { endpointPorts, startAgent } from "../support/agent.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { HOST, httpBackend, nextPort } from "../support/network.ts";
import { project } from "../support/project.ts";
import { caller, endpoint, NO_RETRIES } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh } from "../support/tls.ts";
import { until } from "../support/wait.ts";
import { httpCall, steadyLoad } from "../xds/envoy/load.ts";
import { POSTGRES, startPostgres, type Postgres } from "./postgres-server.ts";
import { front, startReplica } from "./replica.ts";

const INSTANCES = 10;
const TIMEOUT = 300_000;

interface Rollout {
  xds: string;
  /** Half way, one instance starts and another is told to stop between these two. */
  fail: () => Promise<unknown>;
  recover?: () => Promise<unknown>;
  flags?: { web: string[]; orders: string[] };
}

async function replaceAll({ xds, fail, recover, flags = { web: [], orders: [] } }: Rollout) {
  async function instance(name: string) {
    // Slow enough that requests are in flight whenever an instance leaves.
    const app = await httpBackend(name, (_, response) => void setTimeout(() => response.end(name), 10));
    const port = nextPort();
    const dataplane = endpoint(name, "orders", "http", port, { servicePort: app.port, serviceAddress: HOST });
    return { name, app, port, agent: startAgent(xds, dataplane, ["--drain-time", "1", ...flags.orders]) };
  }
  const outbound = nextPort();
  const web = startAgent(xds, caller("web", { [outbound]: "orders" }), flags.web);
  const old = await Promise.all(Array.from({ length: INSTANCES }, (_, index) => instance(`old-${index}`)));
  for (const agent of [web, ...old.map((each) => each.agent)]) await agent.ready();
  await until(httpCall(outbound));

  const load = steadyLoad(...[true, true, true, false, false].map((keepAlive) => httpCall(outbound, keepAlive)));
  const hasAnswered = (name: string) => until(() => load.failures.length > 0 || name in load.answers);
  for (const { name } of old) await hasAnswered(name);
  const replacements: typeof old = [];
  for (const [index, leaving] of old.entries()) {
    const isHalfWay = index === INSTANCES / 2;
    if (isHalfWay) await fail();
    const joining = await instance(`new-${index}`);
    replacements.push(joining);
    if (!isHalfWay) await joining.agent.ready();
    leaving.agent.child.kill("SIGTERM");
    if (isHalfWay) await recover?.();
    expect(await leaving.agent.exited).toEqual([0, null]);
    leaving.app.stop();
    await hasAnswered(joining.name);
    expect(load.failures, `by the time that ${leaving.name} had gone`).toEqual([]);
    expect(leaving.agent.entries("has not confirmed")).toEqual([]);
  }
  await load.turn();
  await load.stop();

  expect(load.failures).toEqual([]);
  expect(Object.keys(load.answers)).toHaveLength(2 * INSTANCES);
  expect(await endpointPorts(web, "orders")).toEqual(replacements.map(({ port }) => port));
  expect(await web.admin("/stats?filter=(upstream_rq_retry|update_rejected)$")).not.toMatch(/: [1-9]/);
  for (const agent of [web, ...[...old, ...replacements].map((each) => each.agent)]) {
    expect(agent.envoyPids()).toHaveLength(1);
    expect(agent.log()).not.toMatch(/rejected/);
  }
  console.log(`${Object.values(load.answers).reduce((sum, count) => sum + count)} requests, none failed`);
  return web;
}

describeWithEnvoy("a rolling replacement fails no request", () => {
  test.for(["SIGTERM", "SIGKILL"] as const)("across a restart after %s", { timeout: TIMEOUT }, async (signal) => {
    const { dir } = project({ "mesh.json": NO_RETRIES });
    const plane = await startReplica("-f", `${dir}/mesh.json`, "--state", `${dir}/state`);
    await replaceAll({ xds: plane.xds, fail: () => plane.stop(signal), recover: plane.start });
  });

  test(
    "across a restart, under strict mutual TLS and with a token for each workload",
    { timeout: TIMEOUT },
    async () => {
      const { dir, write, meshloom } = project({ "mesh.json": [mtlsMesh(), ALLOW_ALL] });
      const { caFile, tls } = await serverCertificates();
      const secure = ["--tls-cert", tls.certFile, "--tls-key", tls.keyFile];
      const plane = await startReplica("-f", `${dir}/mesh.json`, "--state", `${dir}/.meshloom`, ...secure);
      write("web", (await meshloom("token --mesh default --label app=web")).stdout);
      write("orders", (await meshloom("token --mesh default --tag kuma.io/service=orders")).stdout);
      const credentials = (name: string) => ["--ca-cert", caFile, "--token-file", `${dir}/${name}`];
      const flags = { web: credentials("web"), orders: credentials("orders") };
      const web = await replaceAll({ xds: plane.xds, fail: () => plane.stop("SIGKILL"), recover: plane.start, flags });
      expect(await web.admin("/stats?filter=cluster.*orders.*ssl.handshake$")).toMatch(/: [1-9]\d/);
    },
  );

  POSTGRES.announceIfMissing();
  describe.runIf(POSTGRES.available)("on two replicas with PostgreSQL", () => {
    let postgres: Postgres;
    beforeAll(async () => {
      postgres = await startPostgres();
    }, 600_000);
    afterAll(() => postgres?.close());

    test("when one is killed", { timeout: TIMEOUT }, async () => {
      const store = await postgres.database();
      const [first, second] = [await startReplica("--store", store), await startReplica("--store", store)];
      expect((await first.call("PUT", "/meshes/default", NO_RETRIES)).status).toBeLessThan(300);
      await replaceAll({ xds: await front(first, second), fail: () => first.stop("SIGKILL") });
    });

    test(
      "when the caller is on one, and the instances are on the other until that is killed",
      { timeout: TIMEOUT },
      async () => {
        const store = await postgres.database();
        const [first, second] = [await startReplica("--store", store), await startReplica("--store", store)];
        expect((await first.call("PUT", "/meshes/default", NO_RETRIES)).status).toBeLessThan(300);
        const flags = { web: ["--xds", second.xds], orders: [] };
        await replaceAll({ xds: await front(first, second), fail: () => first.stop("SIGKILL"), flags });
      },
    );
  });
});
