// Gateway API's routes with a Service for a parent, through real Envoy.
import grpc from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { grpcRoute, httpRoute, serviceParent } from "../support/gateway-api.ts";
import { get, grpcBackend, grpcClient, HOST, httpBackend, nextPort, tally } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, NO_RETRIES, service, toPolicy } from "../support/resources.ts";

/** A Service in `shop` whose ports all lead to the backend. */
function served({ name, port }: { name: string; port: number }, appProtocol = "http") {
  const metadata = { name, namespace: "shop", labels: { "kubernetes.io/service-name": name } };
  const ports = [80, 8080].map((each) => ({ name: `p${each}`, port: each, appProtocol }));
  return [
    { apiVersion: "v1", kind: "Service", metadata, spec: { ports } },
    {
      apiVersion: "discovery.k8s.io/v1",
      kind: "EndpointSlice",
      metadata,
      ports: ports.map((each) => ({ name: each.name, port })),
      endpoints: [{ addresses: [HOST] }],
    },
  ];
}

const toCart = (port = 80) => ({ backendRef: service("cart", { namespace: "shop", port }) });
const callerIn = (namespace: string, outbounds: Record<number, object>) =>
  caller(namespace, outbounds, { "k8s.kuma.io/namespace": namespace });
const to = (name: string, fields: object = {}) => ({ name, port: 80, ...fields });
const at = (value: string, rest: object) => ({ matches: [{ path: { value } }], ...rest });
const answer = (...request: Parameters<typeof get>) =>
  get(...request).then(({ status, body }) => (status === 200 ? body : status));
const setting = (name: string, value: string) => ({
  type: "ResponseHeaderModifier",
  responseHeaderModifier: { set: [{ name, value }] },
});

describeWithEnvoy("a route whose parent is a Service", () => {
  test("splits, matches, filters and fails as the mesh profile says", async () => {
    const [port, otherPort] = [nextPort(), nextPort()];
    const [cart, next] = [await httpBackend("cart"), await httpBackend("next")];
    const slow = await httpBackend("slow", (_, response) => void setTimeout(() => response.end("slow"), 300));
    const rewrite = { path: { type: "ReplacePrefixMatch", replacePrefixMatch: "/new" } };
    const rules = [
      at("/split", { backendRefs: [to("cart", { weight: 3 }), to("next", { filters: [setting("Via", "next")] })] }),
      at("/half", { backendRefs: [to("cart"), to("gone"), to("next", { weight: 0 })] }),
      { matches: [{ path: { value: "/half" }, headers: [{ name: "X-Try", value: "1" }] }], backendRefs: [to("next")] },
      at("/old", {
        backendRefs: [to("cart")],
        filters: [
          { type: "URLRewrite", urlRewrite: rewrite },
          { type: "RequestHeaderModifier", requestHeaderModifier: { add: [{ name: "X-Seen", value: "yes" }] } },
          { type: "RequestMirror", requestMirror: { backendRef: to("next") } },
        ],
      }),
      at("/away", { filters: [{ type: "RequestRedirect", requestRedirect: { hostname: "example.org" } }] }),
      at("/guarded", { filters: [{ type: "ExtensionRef", extensionRef: {} }], backendRefs: [to("cart")] }),
      at("/nowhere", {}),
      at("/policy", { backendRefs: [to("slow")] }),
      at("/patient", { backendRefs: [to("slow")], timeouts: { request: "0s" } }),
    ];
    const { proxy, apply, remove } = await startMesh("delta", [
      NO_RETRIES,
      ...[cart, next, slow].flatMap((each) => served(each)),
      callerIn("web", { [port]: toCart(8080), [otherPort]: toCart() }),
      httpRoute("cart", "shop", [serviceParent("cart", { port: 8080 })], rules),
    ]);
    const envoy = await proxy("web");

    const split = await tally(200, () => get(port, "/split").then(({ body, headers }) => `${body} ${headers.via}`));
    expect(Object.keys(split).toSorted()).toEqual(["cart undefined", "next next"]);
    expect(Math.abs(split["next next"]! - 50)).toBeLessThan(32);
    expect(Object.keys(await tally(40, () => answer(port, "/half"))).toSorted()).toEqual(["500", "cart"]);
    expect(await answer(port, "/half", { headers: { "x-try": "1" } })).toBe("next");
    await get(port, "/old/item");
    expect(cart.requests.at(-1)).toMatchObject({ url: "/new/item", headers: { "x-seen": "yes" } });
    await expect.poll(() => next.requests.at(-1)?.url).toMatch(/item$/);
    expect((await get(port, "/away")).headers.location).toBe("http://example.org:8080/away");
    for (const path of ["/guarded", "/nowhere"]) expect(await answer(port, path)).toBe(500);
    expect([await answer(port, "/splits"), await answer(otherPort, "/splits")]).toEqual([404, "cart"]);

    await apply(toPolicy("MeshTimeout", "short", { http: { requestTimeout: "50ms" } }));
    expect([await answer(port, "/policy"), await answer(port, "/patient")]).toEqual([504, "slow"]);
    await remove({ type: "MeshTimeout", name: "short" }, { type: "HTTPRoute", name: "cart.shop" });
    expect(await answer(port, "/splits")).toBe("cart");
    await envoy.expectNoNacks();
  });

  test("a consumer's route replaces the producer's, for its own namespace alone", async () => {
    const [web, bank] = [nextPort(), nextPort()];
    const backends = await Promise.all(["cart", "next", "mock"].map((name) => httpBackend(name)));
    const labels = { "kuma.io/policy-role": "system" };
    const own = [at("/mock", { backendRefs: [to("mock", { namespace: "shop" })] })];
    const { proxy } = await startMesh("sotw", [
      ...backends.flatMap((each) => served(each)),
      callerIn("web", { [web]: toCart() }),
      callerIn("bank", { [bank]: toCart() }),
      httpRoute("all", "shop", [serviceParent("cart")], [{ backendRefs: [to("next")] }]),
      httpRoute("mine", "web", [serviceParent("cart", { namespace: "shop" })], own, { labels }),
    ]);
    await Promise.all([proxy("web"), proxy("bank")]);
    expect([await answer(web, "/mock"), await answer(web)]).toEqual(["mock", 404]);
    expect([await answer(bank, "/mock"), await answer(bank)]).toEqual(["next", "next"]);
  });

  test("a GRPCRoute picks by method, then service, then headers", async () => {
    const port = nextPort();
    const backends = await Promise.all(["cart", "next"].map((name) => grpcBackend(name)));
    const rule = (match: object, backend: string) => ({ matches: [match], backendRefs: [to(backend)] });
    const routed = (...rules: object[]) => grpcRoute("calls", "shop", [serviceParent("cart")], rules);
    const { proxy, apply } = await startMesh("delta", [
      NO_RETRIES,
      ...backends.flatMap((each) => served(each, "grpc")),
      callerIn("web", { [port]: toCart() }),
    ]);
    const envoy = await proxy("web");
    const [say, metadata] = [grpcClient(`${HOST}:${port}`), new grpc.Metadata()];
    metadata.set("track", "beta");
    const outcome = async (...rules: object[]) => {
      await apply(routed(...rules));
      return say("hi", metadata).catch(({ code }) => grpc.status[code]);
    };
    const [method, headers] = [{ service: "test.Echo" }, [{ name: "track", value: "beta" }]];
    const exact = { method: { ...method, method: "Say" } };
    expect(await outcome(rule({ method, headers }, "cart"), rule(exact, "next"))).toBe("next");
    expect(await outcome(rule({ method: { method: "Say" } }, "next"), rule({ method }, "cart"))).toBe("cart");
    expect(await outcome(rule({ method }, "cart"), rule({ method, headers }, "next"))).toBe("next");
    expect(await outcome(rule({ method: { type: "RegularExpression", method: "^S.+$" } }, "cart"))).toBe("cart");
    expect(await outcome(rule({ method: { service: "test.Ech" } }, "cart"))).toBe("UNIMPLEMENTED");
    expect(await outcome(rule({ method }, "gone"))).toBe("UNAVAILABLE");
    await envoy.expectNoNacks();
  });
});
