import { expect, test } from "vitest";
import { definePolicy, z } from "../../../pkg/policy/index.ts";
import { describeWithEnvoy, MODES, startEnvoy } from "../../support/envoy.ts";
import { get, httpBackend, nextPort, tcpBackend } from "../../support/network.ts";
import { startPlane } from "../../support/plane.ts";
import { caller, endpoint, toPolicy } from "../../support/resources.ts";
import { until } from "../../support/wait.ts";

/** Its output keeps to the protos' rules, and Envoy refuses it all the same. */
const spoiler = definePolicy({
  kind: "MeshSpoiler",
  conf: z.object({ spoil: z.enum(["cluster", "route", "nothing"]) }),
  outbound: {
    cluster(cluster, { conf }) {
      if (conf.spoil === "cluster") cluster.lbPolicy = "CLUSTER_PROVIDED";
    },
    virtualHost(host, { conf }) {
      if (conf.spoil === "route") host.domains = ["*", "*"];
    },
  },
});

describeWithEnvoy.for(MODES)("the control plane and Envoy (%s)", (mode) => {
  async function mesh(withProxy = true) {
    const [api, port] = [await httpBackend("api"), nextPort()];
    const web = caller("web", { [port]: "api", [nextPort()]: "other" });
    const services = [endpoint("api-1", "api", "http", api.port), endpoint("other-1", "other", "http", api.port)];
    const started = await startPlane(withProxy ? [...services, web] : services, { plugins: [spoiler] });
    const envoy = await startEnvoy({ id: "default.web", xds: started.xds, mode, waitUntilReady: withProxy });
    const nacks = () => started.plane.diagnostics().filter(({ code }) => code === "nack");
    return { ...started, envoy, web, port, nacks };
  }

  test("a plugin's output that Envoy rejects is traced to its policy, until that is corrected", async () => {
    const { plane, apply, logs, nacks, port } = await mesh();
    await apply(toPolicy("MeshSpoiler", "innocent", { spoil: "nothing" }, "other"));
    for (const [spoil, type, words] of [
      ["cluster", "clusters", /cluster provided LB/],
      ["route", "routes", /wildcard domain/],
    ] as const) {
      const { revision } = await plane.apply([toPolicy("MeshSpoiler", "guilty", { spoil }, "api")]);
      await expect(plane.acknowledged(revision)).rejects.toMatchObject({
        name: "NackError",
        proxy: "default.web",
        type,
        message: expect.stringMatching(words),
        sources: ["MeshSpoiler/default/guilty"],
      });
      expect(logs.at(-1)).toMatchObject({
        level: "error",
        type,
        sources: ["MeshSpoiler/default/guilty"],
        reason: expect.stringMatching(words),
      });
      expect(nacks()).toMatchObject([
        { severity: "error", resource: "MeshSpoiler/default/guilty", message: expect.stringMatching(words) },
      ]);
      expect((await get(port)).body).toBe("api");

      await apply(endpoint("other-1", "other", "http", nextPort()));
      expect(nacks()).toHaveLength(1);
      await apply(toPolicy("MeshSpoiler", "guilty", { spoil: "nothing" }, "api"));
      expect(nacks()).toEqual([]);
    }
  });

  test("a busy port is traced to the Dataplane, and is taken once it is free", async () => {
    const { plane, nacks, port } = await mesh();
    const squatter = await tcpBackend("squatter");
    const { revision } = await plane.apply([caller("web", { [port]: "api", [squatter.port]: "other" })]);
    await expect(plane.acknowledged(revision)).rejects.toThrow(/Address already in use/);
    expect(nacks().map(({ resource }) => resource)).toEqual(["Dataplane/default/web"]);
    squatter.stop();
    await until(async () => (await get(squatter.port)).body === "api");
    await plane.acknowledged(revision);
    expect(nacks()).toEqual([]);
  });

  test("waiting for a proxy that does not answer ends on abort, or when the proxy goes", async () => {
    const { plane, envoy } = await mesh();
    envoy.child.kill("SIGSTOP");
    const { revision } = await plane.apply([endpoint("api-1", "api", "http", nextPort())]);
    await expect(plane.acknowledged(revision, { signal: AbortSignal.timeout(100) })).rejects.toMatchObject({
      name: "TimeoutError",
    });
    await Promise.all([plane.acknowledged(revision), envoy.stop()]);
  });

  test("X36 a proxy with no Dataplane is told nothing and logged, is served once there is one, and keeps that", async () => {
    const { apply, remove, logs, envoy, web, port } = await mesh(false);
    const waiting = () => logs.filter(({ message }) => message.includes("waiting for its configuration"));
    await until(() => waiting().length > 0);
    expect(waiting()).toMatchObject([
      { level: "warn", proxy: "default.web", reason: expect.stringMatching(/Dataplane.*web/) },
    ]);
    expect(await envoy.stat("(cds|lds).update_(success|failure|rejected)")).toBe(0);
    const { configs } = await envoy.configDump();
    expect(configs[0].bootstrap.dynamic_resources).toMatchObject({
      cds_config: { initial_fetch_timeout: "0s" },
      lds_config: { initial_fetch_timeout: "0s" },
    });

    await apply(web);
    await envoy.ready();
    expect((await get(port)).body).toBe("api");
    await remove({ type: "Dataplane", name: "web" });
    expect([waiting().length, (await get(port)).body]).toEqual([2, "api"]);
    await apply(web);
    expect(await envoy.stat("listener_(removed|modified)|cluster_(removed|modified)")).toBe(0);
  });
});
