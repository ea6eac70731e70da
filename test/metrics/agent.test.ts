import { expect, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { agentFor, meshMetric, prometheus } from "../support/metrics.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { endpoint } from "../support/resources.ts";
import { mtlsMesh, opensslCertificate, tlsGet } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const web = () => endpoint("web", "shop", "http", nextPort(), { servicePort: nextPort(), tags: { version: 'v"1' } });
const hurried = { "x-prometheus-scrape-timeout-seconds": "2" };

describeWithEnvoy("with the agent", () => {
  test("a scrape joins Envoy and the applications that work, follows edits, and outlives the control plane", async () => {
    const app = await httpBackend("app", ({ url }, response) => {
      if (url === "/failing") response.statusCode = 500;
      response.write("# TYPE orders_total counter\norders_total 3\n");
      if (url === "/huge") response.write(`# ${"filler".repeat(1000)}\n`.repeat(1500));
      if (url === "/many") for (let id = 0; id < 4000; id++) response.write(`filler_${id} 1\n`);
      if (url !== "/slow") response.end(url === "/html" ? "<html>" : "");
    });
    const broken = ["failing", "huge", "many", "slow", "html"].map((name) => ({
      name,
      port: app.port,
      path: `/${name}`,
    }));
    const applications = [{ name: "good", port: app.port }, { name: "absent", port: nextPort() }, ...broken];
    const port = nextPort();
    const backends = [prometheus(port)];
    const { plane, xds, apply, remove } = await startPlane([mtlsMesh(), web(), meshMetric({ backends, applications })]);
    const agent = await agentFor("web", xds);
    const scrape = async () => (await get(port, "/metrics", { headers: hurried })).body;

    const text = await scrape();
    const live = /^envoy_server_live\{(.*)\} 1$/m.exec(text)![1];
    expect(live.split(/(?<="),(?=\w+=)/)).toEqual(
      expect.arrayContaining(['mesh="default"', 'dataplane="web"', 'kuma_workload="shop"', String.raw`version="v\"1"`]),
    );
    expect(text.match(/^orders_total.*/gm)).toEqual([`orders_total{${live},meshloom_application="good"} 3`]);
    const up = text.matchAll(/^meshloom_application_up.*application="(\w+)"\} (\d)$/gm);
    expect(Array.from(up, ([, name, value]) => name + value)).toEqual([
      "good1",
      "absent0",
      "failing0",
      "huge0",
      "many0",
      "slow0",
      "html0",
    ]);
    expect(text).not.toMatch(/filler|ads_cluster|system_|envoy_runtime_/);
    const { headers } = await get(port, "/metrics", { headers: { "accept-encoding": "gzip", ...hurried } });
    expect(headers).toMatchObject({ "content-encoding": "gzip", "content-type": expect.stringContaining("0.0.4") });
    expect(agent.entries("cannot scrape the application")).toHaveLength(6);
    for (const path of ["/config", "/stats", "/config_dump"]) expect((await get(port, path)).status).toBe(404);

    await remove({ type: "MeshMetric", name: "metrics" });
    await until(() => expect(scrape()).rejects.toThrow("ECONNREFUSED"));
    const profiles = {
      appendProfiles: [{ name: "None" }],
      include: [{ type: "Regex", match: "server_(live|uptime)$" }],
    };
    await apply(meshMetric({ backends, applications }));
    await apply(meshMetric({ backends, sidecar: { profiles } }));
    const expectFew = async () =>
      expect((await scrape()).match(/^\w+/gm)).toEqual(["envoy_server_live", "envoy_server_uptime"]);
    await until(expectFew);
    expect(plane.diagnostics()).toEqual([]);
    await plane.close();
    await expectFew();
  });

  test("ProvidedTLS ends plaintext on the port, even if Envoy rejects the certificate", async () => {
    const { certificate, key } = opensslCertificate("metrics", [`subjectAltName=IP:${HOST}`]);
    const { path, write } = folderWith({ cert: "not a certificate", key });
    const port = nextPort();
    const withMode = (mode: string) => meshMetric({ backends: [prometheus(port, { tls: { mode } })] });
    const { plane, xds, apply } = await startPlane([web(), withMode("Disabled")]);
    await agentFor("web", xds, "--metrics-cert", path("cert"), "--metrics-key", path("key"));
    const plaintext = () =>
      get(port, "/metrics", { signal: AbortSignal.timeout(1000) }).then(
        ({ status }) => status,
        () => "refused",
      );
    expect(await plaintext()).toBe(200);

    await expect(apply(withMode("ProvidedTLS"))).rejects.toThrow("certificate");
    await until(async () => (await plaintext()) === "refused", 5000);

    write("cert", certificate);
    await apply(withMode("Disabled"));
    await apply(withMode("ProvidedTLS"));
    await until(
      async () => (await tlsGet(port, { path: "/metrics", ca: certificate, rejectUnauthorized: true })) === 200,
    );
    expect([await plaintext(), plane.diagnostics()]).toEqual(["refused", []]);
  });
});
