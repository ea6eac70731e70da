// Policies whose plainest translation Envoy refuses, or takes to mean something else.
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { expect, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tcpBackend } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const filtered = (prefix: string, ...filters: object[]) => prefixRule(prefix, { filters });
const redirect = (requestRedirect: object) => ({ type: "RequestRedirect", requestRedirect });
const rewrite = (path: object) => ({ type: "URLRewrite", urlRewrite: { path } });

describeWithEnvoy("policies", () => {
  test("redirect to the scheme's port, rewrite once, split by any weights and keep headers as text", async () => {
    const app = await httpBackend("app", ({ url, headers }, response) => response.end(headers["x-note"] ?? url));
    const port = nextPort();
    const whole = rewrite({ type: "ReplaceFullPath", replaceFullPath: "/whole" });
    const prefix = rewrite({ type: "ReplacePrefixMatch", replacePrefixMatch: "/prefix" });
    const note = { set: [{ name: "x-note", value: "%REQ(:path)%" }] };
    const { proxy } = await startMesh("delta", [
      endpoint("docs-1", "docs", "http", app.port),
      endpoint("docs-2", "docs-next", "http", app.port),
      caller("web", { [port]: "docs" }),
      httpRoute("all", "docs", [
        filtered("/tls", redirect({ scheme: "https" })),
        filtered("/port", redirect({ scheme: "https", port: 8443 })),
        filtered("/host", redirect({ scheme: "https", hostname: "help.test" })),
        filtered("/same", redirect({ path: { type: "ReplaceFullPath", replaceFullPath: "/new" } })),
        filtered("/one", whole, prefix),
        filtered("/two", prefix, whole),
        filtered("/note", { type: "RequestHeaderModifier", requestHeaderModifier: note }),
        prefixRule("/split", { backendRefs: ["docs", "docs-next"].map((to) => service(to, { weight: 2 ** 32 - 1 })) }),
      ]),
    ]);
    await proxy("web");
    const ask = (path: string) => get(port, path, { headers: { host: "docs:8080" } });
    const moved = await Promise.all(["/tls", "/port", "/host", "/same"].map(ask));
    expect(moved.map(({ headers }) => headers.location)).toEqual([
      "https://docs:443/tls",
      "https://docs:8443/port",
      "https://help.test/host",
      "http://docs:8080/new",
    ]);
    const served = await Promise.all(["/one/a", "/two/a", "/note", "/split"].map(ask));
    expect(served.map(({ body }) => body)).toEqual(["/prefix/a", "/whole", "%REQ(:path)%", "/split"]);
  });

  test("check health with the host that requests carry, and send a payload only to TCP services", async () => {
    const [maps, own] = [await httpBackend("maps"), await httpBackend("own")];
    // The name localhost leads to 127.0.0.1, which is not this process's own address.
    await once(maps.server.close().listen(0, "127.0.0.1"), "listening");
    const [unchecked, cache] = [await httpBackend("unchecked"), await tcpBackend("cache")];
    const [toMaps, toUnchecked] = [nextPort(), nextPort()];
    const external = { kind: "MeshExternalService", name: "maps" };
    const tcp = { send: "are you up?", receive: ["cache:are you up?"] };
    const http = { http: { path: "/alive" } };
    const { proxy } = await startMesh("delta", [
      policy("MeshExternalService", "maps", {
        match: { type: "HostnameGenerator", port: 80, protocol: "http" },
        endpoints: [{ address: "localhost", port: (maps.server.address() as AddressInfo).port }],
      }),
      endpoint("own-1", "own", "http", own.port, { tags: { version: "v1" } }),
      endpoint("unchecked-1", "unchecked", "http", unchecked.port),
      endpoint("cache-1", "cache", "tcp", cache.port),
      caller("web", {
        [toMaps]: { backendRef: { ...external, port: 80 } },
        [toUnchecked]: "unchecked",
        [nextPort()]: { tags: { "kuma.io/service": "own", version: "v1" } },
        [nextPort()]: "cache",
      }),
      toPolicy("MeshHealthCheck", "all", { failTrafficOnPanic: true, tcp }),
      toPolicy("MeshHealthCheck", "maps", http, external),
      toPolicy("MeshHealthCheck", "own", http, "own"),
    ]);
    const web = await proxy("web");
    await until(async () => (await get(toMaps)).body === "maps");
    expect(new Set(maps.requests.map(({ url, headers }) => headers.host + url))).toEqual(
      new Set(["localhost/alive", "localhost/"]),
    );
    await until(() => expect(own.requests[0]?.headers.host).toBe("own"));
    await until(async () => expect(await web.stat("^cluster.cache.health_check.success$")).toBe(1));
    expect((await get(toUnchecked)).body).toBe("unchecked");
    expect(await web.stats("^cluster.unchecked.health_check")).toEqual({});
  });

  test("patch virtual hosts by Kuma's names, and keep the routes when a patch would displace them", async () => {
    const app = await httpBackend("app");
    const [inbound, outbound] = [nextPort(), nextPort()];
    const { networking, ...web } = endpoint("web", "wiki", "http", inbound, { servicePort: app.port });
    const outbounds = [{ address: HOST, port: outbound, tags: { "kuma.io/service": "wiki" } }];
    const mark = (key: string, match: object) => {
      const value = JSON.stringify({ responseHeadersToAdd: [{ header: { key, value: "yes" } }] });
      return { virtualHost: { operation: "Patch", match, value } };
    };
    const patch = (...appendModifications: object[]) =>
      policy("MeshProxyPatch", "it", { default: { appendModifications } });
    const marks = [
      mark("x-out", { routeConfigurationName: "outbound:wiki" }),
      mark("x-in", { routeConfigurationName: "inbound:wiki", name: "wiki" }),
      mark("x-other", { routeConfigurationName: "inbound:blog" }),
    ];
    const { proxy, plane } = await startMesh("delta", [
      { ...web, networking: { ...networking, outbound: outbounds } },
      patch(...marks),
    ]);
    await proxy("web");
    const marked = async (port: number) =>
      Object.keys((await get(port)).headers).filter((name) => /^x-(in|out|other)$/.test(name));
    expect([await marked(inbound), await marked(outbound)]).toEqual([["x-in"], ["x-in", "x-out"]]);

    const manager = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
    const typedConfig = { "@type": `type.googleapis.com/${manager}`, routeConfig: { validateClusters: false } };
    const match = { name: "envoy.filters.network.http_connection_manager" };
    const add = (path: string) => ({ jsonPatches: [{ op: "add", path: `${path}/routeConfig/name`, value: "a" }] });
    for (const modification of [
      { networkFilter: { operation: "Patch", match, value: JSON.stringify({ typedConfig }) } },
      { networkFilter: { operation: "Patch", match, ...add("") } },
      { listener: { operation: "Patch", ...add("/filterChains/0/filters/0/typedConfig") } },
    ]) {
      const { revision } = await plane.apply([patch(modification)]);
      await plane.acknowledged(revision);
      expect(plane.diagnostics()).toContainEqual(
        expect.objectContaining({ severity: "error", message: expect.stringContaining("use a virtualHost") }),
      );
      expect((await get(outbound)).body).toBe("app");
    }
  });

  test("give a caller every fault of the strongest entry that it fits, and none of another's", async () => {
    const [app, port] = [await httpBackend("app"), nextPort()];
    const abort = (httpStatus: number) => ({ abort: { httpStatus, percentage: 100 } });
    const from = (tags: object, ...http: object[]) => ({ targetRef: { kind: "MeshSubset", tags }, default: { http } });
    const faults = (...entries: object[]) => policy("MeshFaultInjection", "it", { from: entries });
    const delay = { delay: { value: "1ms", percentage: 100 } };
    const { proxy, apply } = await startMesh("delta", [
      endpoint("api-1", "api", "http", port, { servicePort: app.port }),
      faults(from({ team: "a" }, delay, abort(410)), from({ tier: "gold" }, delay)),
    ]);
    const envoy = await proxy("api-1");
    const status = async (tags: string) => (await get(port, "/", { headers: { "x-kuma-tags": tags } })).status;
    expect(await Promise.all(["&team=a&", "&team=a&&tier=gold&", "&team=b&"].map(status))).toEqual([410, 200, 200]);
    expect(await envoy.stat("fault.delays_injected$")).toBe(2);

    await apply(faults(from({ team: "b" }, delay, abort(411))));
    expect(await Promise.all(["&team=a&", "&team=b&"].map(status))).toEqual([200, 411]);
    expect(await envoy.stat("^listener_manager.listener_modified$")).toBe(0);
  });
});
