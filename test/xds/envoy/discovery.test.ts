import { expect, test } from "vitest";
import { addHttpFilter, TCP_PROXY } from "../../../pkg/envoy/builders.ts";
import { adsSource, socketAddress, typed, type TypedExtensionConfig } from "../../../pkg/xds/index.ts";
import { describeWithEnvoy, MODES } from "../../support/envoy.ts";
import { get, HOST, nextPort, tcpBackend, tcpConnection, tcpSay } from "../../support/network.ts";
import { until } from "../../support/wait.ts";
import { httpListener, services } from "../support.ts";
import { httpCall, steadyLoad, tcpCall } from "./load.ts";
import { proxying } from "./proxying.ts";

const LUA = "envoy.extensions.filters.http.lua.v3.Lua";

/** With no timeout, a listener that is not sent its config warms for ever, where a test will notice. */
const discovered = (name: string, type: string, initialFetchTimeout: `${number}s` = "0s") => ({
  name,
  configDiscovery: { configSource: { ...adsSource(), initialFetchTimeout }, typeUrls: [`type.googleapis.com/${type}`] },
});

const script = (name: string, inlineString: string): TypedExtensionConfig => ({
  name,
  typedConfig: typed(LUA, { defaultSourceCode: { inlineString } }),
});

const answering = (name: string, text: string) =>
  script(name, `function envoy_on_request(request) request:respond({ [":status"] = "200" }, "${text}") end`);

function filtered(name: string, port: number, ...filters: ReturnType<typeof discovered>[]) {
  const listener = httpListener(name, port, "r");
  for (const filter of filters) addHttpFilter(listener, filter);
  return listener;
}

describeWithEnvoy.for(MODES)("extension configs (%s)", (mode) => {
  test("an edit reaches an open connection, drains nothing, and outlives a reconnect and a restart", async () => {
    const { apply, envoy, port, link, restart } = await proxying(mode);
    const listeners = [filtered("l", port, discovered("x", LUA))];
    await apply({ listeners, extensionConfigs: [answering("x", "one")] });
    await until(async () => (await get(port)).body === "one");
    const call = httpCall(port, true);
    await call();
    const counts = () => envoy.stats("^listener_manager.listener_(modified|added)$|^http.l.downstream_cx_total$");
    const before = await counts();

    await apply({ extensionConfigs: [answering("x", "two")] });
    await until(async () => (await call()) === "two");
    link.cut();
    await apply({ extensionConfigs: [answering("x", "three")] });
    await until(async () => (await call()) === "three");
    await restart({ listeners, extensionConfigs: [answering("x", "four")] });
    await until(async () => (await call()) === "four");
    expect(await counts()).toEqual(before);
    await envoy.expectNoNacks();
  });

  test("a draining listener keeps a deleted config, and one that fetches it in a new way is sent it again", async () => {
    const { apply, envoy, port } = await proxying(mode);
    await apply({ listeners: [filtered("l", port, discovered("x", LUA))], extensionConfigs: [answering("x", "x")] });
    const load = steadyLoad(httpCall(port, true), httpCall(port));
    await until(() => load.answers.x);
    await apply({ listeners: [filtered("l", port, discovered("x", LUA, "900s"))] });
    await until(async () => (await envoy.stat("^listener_manager.total_listeners_warming$")) === 0);
    await apply({ listeners: [filtered("l", port, discovered("y", LUA))], extensionConfigs: [answering("y", "y")] });
    await until(() => load.answers.y);
    await load.turn();
    await load.stop();
    expect(load.failures).toEqual([]);
    expect(await envoy.stat("^extension_config_discovery.*x.config_reload$")).toBeLessThanOrEqual(2);
    await envoy.expectNoNacks();
  });

  test("a config that moves to a new cluster drops no connection, and the old cluster then goes", async () => {
    const { apply, envoy, clusters } = await proxying(mode);
    const [one, two, port] = [await tcpBackend("one"), await tcpBackend("two"), nextPort()];
    const to = ({ name, port: backend }: typeof one) => ({
      ...services({ [name]: backend }),
      extensionConfigs: [{ name: "x", typedConfig: typed(TCP_PROXY, { statPrefix: "x", cluster: name }) }],
    });
    const filterChains = [{ filters: [discovered("x", TCP_PROXY)] }];
    await apply({
      ...to(one),
      routes: [],
      listeners: [{ name: "t", address: socketAddress(HOST, port), filterChains }],
    });
    await until(() => tcpSay(port));
    const [open, load] = [await tcpConnection(port), steadyLoad(tcpCall(port))];
    expect(await open.say("hi")).toBe("one:hi");
    await apply(to(two));
    await until(async () => load.answers["two:hi"] && !(await clusters()).includes("one"));
    await load.stop();
    expect(load.failures).toEqual([]);
    expect(await open.say("hi")).toBe("one:hi");
    await envoy.expectNoNacks();
  });

  test("of several in a rejected response, only the faulty one is blamed and held back", async () => {
    const { apply, port, nacks } = await proxying(mode);
    const other = nextPort();
    await apply({
      listeners: [filtered("l", port, discovered("x", LUA)), filtered("m", other, discovered("y", LUA))],
      extensionConfigs: [answering("x", "x1"), answering("y", "y1")],
    });
    await expect(apply({ extensionConfigs: [script("x", "not lua"), answering("y", "y2")] })).rejects.toMatchObject({
      type: "extensionConfigs",
      resources: ["x"],
    });
    await until(async () => (await get(other)).body === "y2");
    expect((await get(port)).body).toBe("x1");
    expect(nacks.map(({ resources }) => resources)).toEqual([["x"]]);
    await apply({ extensionConfigs: [answering("x", "x2"), answering("y", "y2")] });
    await until(async () => (await get(port)).body === "x2");
  });
});
