// The page in headless Chromium, served by the built command.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { adsClient } from "../support/ads-client.ts";
import { describeWithChromium, eventually, openPage } from "../support/browser.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { largeMesh, shop } from "../support/meshes.ts";
import { nextPort, tcpBackend } from "../support/network.ts";
import { ROOT } from "../support/project.ts";
import { caller, endpoint } from "../support/resources.ts";
import { running } from "../support/running.ts";

describeWithChromium("the page in a browser", () => {
  test("draws a mesh, in light and dark, and follows changes", async () => {
    const resources = shop();
    const run = await running(resources);
    for (const { name } of resources.filter(({ type }) => type === "Dataplane"))
      await adsClient({ xds: run.xds, mode: "delta", node: `default.${name}` }).follow();
    const { page, response, texts, shows } = await openPage(run);
    expect(response.headers()["content-security-policy"]).toMatch(/^default-src 'none'; script-src 'self';/);
    await shows(".node").toHaveLength(16);
    expect(await texts(".call.routed")).toEqual(["checkout → payments-v2: grpc, by a route for payments"]);
    expect(await texts("#legend li")).toEqual(["grpc", "http", "http2", "kafka", "tcp", "udp", "route backend"]);
    const colours = () =>
      page
        .locator(".call .line")
        .evaluateAll((lines) => [...new Set(lines.map((line) => getComputedStyle(line).stroke))]);
    const light = await colours();
    await page.emulateMedia({ colorScheme: "dark" });
    expect(new Set([...light, ...(await colours())]).size).toBe(12);
    await page.emulateMedia({ colorScheme: "light" });

    await page.click('.node:has-text("checkout")');
    await shows(".zone > :first-child").toEqual(["eu-west-1a2/2 ready", "eu-west-1b1/2 ready"]);
    expect(await texts(".port dd")).toEqual(["all its endpoints agree", "Off"]);
    await shows("#details .badge[data-state]").toEqual(Array(4).fill("synced"));
    await page.mouse.move(0, 0);
    if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });

    run.write([endpoint("checkout-9", "checkout", "tcp", 80)], "more.yaml");
    await shows(".port .badge").toEqual(["tcp"]);
    await shows(".zone b").toEqual(["No zone", "eu-west-1a", "eu-west-1b"]);
    await page.click('#tabs :text("Diagnostics")');
    await shows("tbody tr").toContainEqual(expect.stringMatching(/^warning.*checkout-9/));
    run.child.kill("SIGTERM");
    await shows("#status").toEqual([expect.stringContaining("Disconnected")]);
  });

  test("at 1,000 services, draws a few, and finds and focuses on any", async () => {
    const run = await running(largeMesh(1000));
    const { page, texts, shows } = await openPage(run);
    await shows("#caption").toEqual([expect.stringContaining("1,000 services")]);
    expect([(await texts(".node")).length, (await texts("#list a")).length]).toEqual([24, 200]);
    await page.keyboard.press("/");
    await page.keyboard.type("svc-87");
    await shows("#list a").toEqual(["svc-87", ...Array.from({ length: 10 }, (_, at) => `svc-87${at}`)]);
    await page.click('#list :text("svc-873")');
    const around = [0, 823, 866, 872, 873, 874, 880, 923].map((at) => `svc-${at}`);
    await shows(".node .name").toEqual(around);
    await page.fill("#search", "svc-0");
    await page.keyboard.press("Enter");
    await shows("#caption").toEqual(["999 callers, and 3 that it calls. Up to 12 of each are drawn."]);
    await page.goBack();
    await page.reload();
    await shows(".node .name").toEqual(around);
    run.write([caller("late", { 1: "svc-873" })], "more.yaml");
    await shows(".node .name").toEqual(["late", ...around]);
  });

  test("markup, quotes and line breaks stay text", async () => {
    const text = `</title><script>alert(1)</script><img src=x onerror=alert(2)>"'&amp;#%\nnext`;
    const run = await running([
      endpoint("a", text, "http", 80, { tags: { "topology.kubernetes.io/zone": text } }),
      caller("web", { 1: text, 2: `${text}?` }, { app: text }),
      { type: "MeshService", name: "labelled", labels: { note: text }, spec: { ports: [{ port: 80 }] } },
    ]);
    adsClient({ xds: run.xds, mode: "delta", node: { id: text, userAgentName: text } }).subscribe("clusters");
    const client = adsClient({ xds: run.xds, mode: "delta", node: "default.web" });
    client.subscribe("clusters");
    client.nack(await client.next(), text);
    const { page, shows } = await openPage(run);
    const sees = async (selector, wanted) => {
      await shows(selector).toContainEqual(wanted);
      expect(await page.locator("body script, main img, [onerror]").count()).toBe(0);
    };
    await sees(".node title", text);
    await page.click(".node.service:has-text('http')");
    await sees("#details h2", text);
    await sees(".zone b", text);
    await page.click('#list :text("labelled")');
    await sees("#details code", `note: ${text}`);
    await page.click('#tabs :text("Proxies")');
    await sees(".nack pre", text);
    await sees("td", `${text}, delta`);
    await page.click('#tabs :text("Diagnostics")');
    await sees("td", expect.stringContaining(text));
  });

  test("asks for an operator's token where the API needs one, and stops when that is revoked", async () => {
    const run = await running([endpoint("a", "api", "http", 80)], { flags: ["--require-tokens"] });
    const token = (...flags) =>
      execFileSync(process.execPath, [join(ROOT, "dist/cli/main.js"), "token", "--operator", "ann", ...flags], {
        cwd: run.dir,
        encoding: "utf8",
      }).trim();
    for (const path of ["/gui", "/gui/data", "/gui/endpoints", "/metrics"])
      expect((await run.get(path)).status).toBe(401);
    const { page, shows } = await openPage(run, "", { httpCredentials: { username: "any", password: token() } });
    await shows(".node .name").toEqual(["api"]);
    token("--revoke");
    await eventually(() => Promise.all([page.isVisible("#locked"), page.isVisible(".node")])).toEqual([true, false]);
  });

  describeWithEnvoy("with Envoy", () => {
    test("shows a NACK, in Envoy's words, until its cause is gone", async () => {
      const mesh = (...ports) => [
        endpoint("api-1", "api", "http", 80),
        caller("web", Object.fromEntries(ports.map((port) => [port, "api"]))),
      ];
      const [free, busy] = [nextPort(), await tcpBackend("squatter")];
      const run = await running(mesh(free));
      const { page, texts, shows } = await openPage(run);
      await page.click('#tabs :text("Proxies")');
      const states = shows("tbody .badge");
      await states.toEqual(["offline", "offline"]);
      await startEnvoy({ id: "default.web", xds: run.xds, mode: "delta" });
      await states.toEqual(["synced", "offline"]);
      run.write(mesh(free, busy.port));
      await states.toEqual(["rejected", "offline"]);
      expect(await texts(".nack")).toEqual([
        expect.stringMatching(/^Rejected listeners made from .*Dataplane\/default\/web[^]*Address already in use/),
      ]);
      run.write(mesh(free));
      await states.toEqual(["synced", "offline"]);
    });
  });
});

test("the package has the page's files", () => {
  const packed = execFileSync("npm", ["pack", "--dry-run", "--json", "--ignore-scripts"], {
    cwd: ROOT,
    encoding: "utf8",
  });
  const wanted = ["index.html", "main.js", "page.css", "graph.css", "icon.svg"].map(
    (name) => `dist/api/gui/browser/${name}`,
  );
  expect(JSON.parse(packed)[0].files.map(({ path }) => path)).toEqual(expect.arrayContaining(wanted));
});
