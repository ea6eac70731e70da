// The page never shows one thing as another: not another mesh, an old state, or a part as the whole.
import { expect, test } from "vitest";
import { describeWithChromium, eventually, openPage } from "../support/browser.ts";
import { workload } from "../support/meshes.ts";
import { caller, endpoint } from "../support/resources.ts";
import { running } from "../support/running.ts";

const inMesh = (mesh, resource) => ({ ...resource, mesh });
const staging = [{ type: "Mesh", name: "staging" }, inMesh("staging", endpoint("ledger-1", "ledger", "grpc", 80))];

describeWithChromium("what the page says in a browser", () => {
  test("a misspelt mesh is warned of in every mesh, and says that it is no Mesh", async () => {
    const run = await running([
      endpoint("ledger-1", "ledger", "http", 80),
      ...staging,
      inMesh("stagign", endpoint("audit-1", "audit", "http", 80)),
    ]);
    const { page, texts, shows } = await openPage(run, "#tab=diagnostics");
    for (const mesh of ["default", "staging", "stagign"]) {
      await page.selectOption("#mesh", mesh);
      await eventually(() => page.title()).toBe(`Diagnostics · ${mesh} · Meshloom`);
      expect(await texts("tbody tr")).toEqual([expect.stringMatching(/Dataplane\/stagign\/audit-1.*no Mesh/)]);
      expect(await page.isVisible("#notice")).toBe(mesh === "stagign");
    }
    run.write(staging);
    await shows("#notice").toEqual([expect.stringContaining("There is no mesh “stagign”")]);
    await page.selectOption("#mesh", "staging");
    await shows("#table").toEqual(["Nothing is wrong."]);
  });

  test("a link to a missing mesh or service says so, every link names its mesh, and the title follows", async () => {
    const run = await running([endpoint("ledger-1", "ledger", "http", 80)]);
    const { page, texts, shows } = await openPage(run, "#mesh=staging&service=service/ledger");
    await shows("#notice").toEqual(["There is no mesh “staging”. Choose another above."]);
    expect([await page.isVisible("#services"), await page.inputValue("#mesh"), await page.title()]).toEqual([
      false,
      "staging",
      "No such mesh · staging · Meshloom",
    ]);
    run.write(staging, "staging.yaml");
    await shows(".port .badge").toEqual(["grpc"]);
    expect(await page.title()).toBe("ledger · staging · Meshloom");

    await page.goto(`${run.origin}/gui#service=service/journal&tab=unheard-of`);
    await shows("#details > *").toEqual(["journal×", "The mesh “default” has no such service."]);
    expect(await texts("#tabs [aria-current]")).toEqual(["Services1"]);
    await page.goto(`${run.origin}/gui`);
    await eventually(() => page.title()).toBe("Services · default · Meshloom");
    const links = await page.locator("a").evaluateAll((all) => all.map((link) => link.getAttribute("href")));
    expect(new Set([page.url(), ...links].map((link) => /#mesh=(\w+)/.exec(link)?.[1]))).toEqual(new Set(["default"]));
  });

  test("it is not Live while an answer is late or behind, and shows no mesh under another's name", async () => {
    const run = await running([endpoint("ledger-1", "ledger", "http", 80), ...staging]);
    const { page, texts, shows } = await openPage(run);
    const [live, updating] = [/^Live · revision \d+$/, /^Updating · revision \d+, from \d+ s ago$/].map((pattern) => [
      expect.stringMatching(pattern),
    ]);
    for (const lag of [{ "x-revisions-behind": "1" }, { "x-age-ms": "9000" }]) {
      await shows("#status").toEqual(live);
      await page.route("**/data?*", async (route) => {
        const response = await route.fetch();
        await route.fulfill({ response, headers: { ...response.headers(), ...lag } });
      });
      await shows("#status").toEqual(updating);
      await page.unrouteAll({ behavior: "wait" });
    }
    await shows("#status").toEqual(live);
    run.child.kill("SIGSTOP");
    await shows("#status").toEqual(updating);
    await page.selectOption("#mesh", "staging");
    await shows("#status").toEqual(["Loading"]);
    expect(await page.isVisible(".node")).toBe(false);
    run.child.kill("SIGCONT");
    await shows("#status").toEqual(live);
    expect(await texts(".node .summary")).toEqual(["grpc · 1/1 ready"]);
  });

  test("a service's ready count covers all of its ports", async () => {
    const inbound = [{ port: 53 }, { port: 853, state: "NotReady" }].map((each) => ({ ...each, tags: { app: "dns" } }));
    const spec = { selector: { dataplaneTags: { app: "dns" } }, ports: [{ port: 53 }, { port: 853 }] };
    const run = await running([
      { type: "Dataplane", name: "dns-1", networking: { address: "10.0.0.1", inbound } },
      { type: "MeshService", name: "dns", spec },
    ]);
    const { shows } = await openPage(run, "#service=service/dns");
    await shows(".node.focus .summary, #details > p").toEqual(Array(2).fill("tcp · 1/2 ready"));
    await shows(".zone > :first-child span").toEqual(["1/1 ready", "0/1 ready"]);
  });

  test("a search belongs to its tab, and Escape clears it wherever the keyboard is", async () => {
    const run = await running([endpoint("ledger-1", "ledger", "http", 80), caller("web", { 1: "gone", 2: "lost" })]);
    const { page, shows } = await openPage(run);
    const all = ["gone", "ledger", "lost", "web"];
    for (const keys of [["Escape"], ["Enter", "Escape"], ["Tab", "Escape"]]) {
      await page.fill("#search", "ledg");
      await shows("#list .name").toEqual(["ledger"]);
      for (const key of keys) await page.keyboard.press(key);
      await shows("#list .name").toEqual(all);
      await eventually(() => Promise.all([page.inputValue("#search"), page.isVisible("#details")])).toEqual([
        "",
        false,
      ]);
    }
    await page.fill("#search", "ledg");
    await page.click('#tabs :text("Diagnostics")');
    await shows("tbody tr").toHaveLength(2);
    await page.getByPlaceholder("Search diagnostics").fill("lost");
    await shows("#table > p").toEqual(["1 of 2 match the search."]);
  });

  test("where everyone calls everything, it draws a few, and lists every caller in order", async () => {
    const names = Array.from({ length: 110 }, (_, at) => `peer-${at}`);
    const outbound = names.map((name, at) => ({ port: 1 + at, tags: { "kuma.io/service": name } }));
    const peers = names.map((name) => workload(name, name, "http"));
    const run = await running(peers.map((peer) => ({ ...peer, networking: { ...peer.networking, outbound } })));
    const { page, texts, shows } = await openPage(run);
    await shows("#caption").toEqual([expect.stringContaining("out of 110 services")]);
    await page.fill("#search", "peer-1");
    await shows("#caption").toEqual([expect.stringContaining("out of 21 matching services")]);
    expect((await texts(".call")).length).toBeLessThan(120);
    await page.keyboard.press("Enter");
    const callers = page.locator('section:has(h3:text("Called by"))');
    await callers.getByText("and 90 more").click();
    expect(await callers.locator("a:visible").allTextContents()).toEqual(names);
  });
});
