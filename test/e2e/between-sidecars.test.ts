// Which cluster a call to a service takes, which endpoints that has, and which HTTP it speaks to them.
import { expect, test } from "vitest";
import { httpOptions } from "../../pkg/policy/index.ts";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import { get, httpBackend, nextPort, tally } from "../support/network.ts";
import { rendered, startMesh } from "../support/plane.ts";
import { caller, endpoint, NO_RETRIES, service, toPolicy } from "../support/resources.ts";

const WEB = caller("web", { 7000: { backendRef: service("cart", { port: 80 }) } });

const meshService = (name: string, appProtocol: string) => ({
  type: "MeshService",
  name,
  spec: {
    selector: { dataplaneLabels: { matchLabels: { app: "cart" } } },
    ports: [{ port: 80, targetPort: 8000, appProtocol }],
  },
});

const cart = (number: number, inbound: object = { servicePort: 8001 }, address = `10.1.0.${number}`) => ({
  type: "Dataplane",
  name: `cart-${number}`,
  labels: { app: "cart" },
  networking: { address, inbound: [{ port: 8000, ...inbound }] },
});

const versionOf = ({ clusters: [cluster] }: Pick<Awaited<ReturnType<typeof rendered>>, "clusters">) =>
  httpOptions(cluster!)?.explicitHttpConfig?.http2ProtocolOptions ? 2 : 1;

test.for([
  ["is a sidecar", cart(2), 2],
  ["is a sidecar that is not ready", cart(2, { servicePort: 8001, state: "NotReady" }), 2],
  ["has no listener", cart(2, {}, "127.0.0.2"), 1],
  ["gives only an address and a port", cart(2, {}), 1],
  ["passes TCP through", cart(2, { servicePort: 8001, protocol: "tcp" }), 1],
  ["is also selected as TCP", meshService("cart-raw", "tcp"), 1],
] as const)("an http service with an endpoint that %s", async ([, added, version]) => {
  const { plane, ...before } = await rendered([WEB, meshService("cart", "http"), cart(1)]);
  expect(versionOf(before)).toBe(2);
  await plane.apply([added]);
  expect(versionOf(await plane.render("default.web"))).toBe(version);
  await plane.delete([added]);
  expect((await plane.render("default.web")).clusters).toEqual(before.clusters);
});

test("a Kubernetes Service is called with HTTP/1.1, even before it has endpoints", async () => {
  const native = {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: "cart", namespace: "shop" },
    spec: { ports: [{ port: 80, appProtocol: "http" }] },
  };
  const config = await rendered([caller("web", { 7000: { backendRef: service("cart.shop", { port: 80 }) } }), native]);
  expect(httpOptions(config.clusters[0]!)?.explicitHttpConfig).toHaveProperty("httpProtocolOptions");
});

describeWithEnvoy("through Envoy", () => {
  test.for(MODES)("no request fails while a service goes to HTTP/1.1 and back (%s)", async (mode) => {
    // A slow health check keeps the new cluster warming, and so the old one in use.
    const slow = await httpBackend("proxied", (request, response) =>
      setTimeout(() => response.end("proxied"), request.url === "/health" ? 200 : 0),
    );
    const [bare, inbound, out] = [await httpBackend("bare"), nextPort(), nextPort()];
    const { proxy, apply, remove } = await startMesh(mode, [
      NO_RETRIES,
      endpoint("till-1", "till", "http", inbound, { servicePort: slow.port }),
      caller("web", { [out]: "till" }),
      toPolicy("MeshHealthCheck", "probe", { http: { path: "/health" } }),
    ]);
    await proxy("till-1");
    const web = await proxy("web");
    const newcomer = endpoint("till-2", "till", "http", bare.port);
    const callUntil = async (isDone: (body: string) => boolean | Promise<boolean>) => {
      for (;;) {
        const { status, body } = await get(out, "/", { method: "POST" });
        expect(status).toBe(200);
        if (await isDone(body)) return;
      }
    };
    const http2Connections = () => web.stat("^cluster.till.upstream_cx_http2_total$");

    await Promise.all(Array.from({ length: 8 }, () => callUntil(() => true)));
    expect(await http2Connections()).toBe(1);
    await Promise.all([apply(newcomer), callUntil((body) => body === "bare")]);
    await Promise.all([remove(newcomer), callUntil(async () => (await http2Connections()) === 2)]);

    await apply(endpoint("till-3", "till", "http", nextPort(), { servicePort: slow.port, state: "NotReady" }));
    expect(await web.stat("^cluster_manager.cluster_modified$")).toBe(2);
  });

  test("a reference keeps to the port that it names, and a tag may be named like any other cluster", async () => {
    const [front, back, own] = [await httpBackend("front"), await httpBackend("back"), await httpBackend("own")];
    const [inbound, named, absent, single] = [nextPort(), nextPort(), nextPort(), nextPort()];
    const tags = ["ads_cluster", `self_inbound_dp_${inbound}`, "dns_udp", "meshloom:tag:ads_cluster"];
    const namesakes = await Promise.all(
      tags.map(async (tag) => ({ tag, out: nextPort(), ...(await httpBackend(tag)) })),
    );
    const web = caller("web", {
      [named]: { backendRef: service("desk", { port: front.port }) },
      [absent]: { backendRef: service("desk", { port: 80 }) },
      [single]: { backendRef: service("kiosk", { port: 80 }) },
      [nextPort()]: "dns",
      ...Object.fromEntries(namesakes.map(({ tag, out }) => [out, tag])),
    });
    const { proxy, plane } = await startMesh("delta", [
      {
        ...web,
        networking: { ...web.networking, inbound: [{ port: inbound, servicePort: own.port, protocol: "http" }] },
      },
      endpoint("desk-front", "desk", "http", front.port),
      endpoint("desk-back", "desk", "http", back.port),
      endpoint("kiosk-1", "kiosk", "http", front.port),
      endpoint("dns-1", "dns", "udp", 53),
      ...namesakes.map(({ tag, port }, index) => endpoint(`namesake-${index}`, tag, "http", port)),
    ]);
    await proxy("web");

    expect(await tally(6, async () => (await get(named)).body)).toEqual({ front: 6 });
    expect((await get(single)).body).toBe("front");
    await expect(get(absent)).rejects.toThrow(/ECONNRESET|socket hang up/);
    expect(plane.diagnostics().filter(({ code }) => code === "not-found")).toHaveLength(1);
    for (const { tag, out } of namesakes) expect((await get(out)).body).toBe(tag);
    expect((await get(inbound)).body).toBe("own");
  });
});
