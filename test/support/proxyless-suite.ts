// What every proxyless gRPC client must do, whatever its language.
import { promisify } from "node:util";
import { ServerCredentials, status, type Server } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import type { ControlPlaneOptions } from "../../pkg/control-plane/index.ts";
import { definePolicy, httpManagers, typed, z } from "../../pkg/policy/index.ts";
import { grpcBackend, HOST, nextPort, tally } from "./network.ts";
import { startPlane } from "./plane.ts";
import { startClient, type ClientOptions } from "./proxyless.ts";
import {
  caller,
  endpoint,
  httpRoute,
  NO_RETRIES,
  policy,
  prefixRule,
  service,
  tcpRoute,
  toPolicy,
} from "./resources.ts";
import { until } from "./wait.ts";

/** A backend that answers with its name, and the Dataplane that makes it an endpoint of a tagged service. */
async function backend(name: string, of = name, protocol = "grpc", handler?: Parameters<typeof grpcBackend>[1]) {
  return endpoint(name, of, protocol, (await grpcBackend(name, handler)).port);
}

/** The same for the MeshService `orders`. */
async function member(name: string, labels: object = {}) {
  const { port } = await grpcBackend(name);
  const networking = { address: HOST, inbound: [{ name: "api", port }] };
  return { type: "Dataplane", name, labels: { app: "orders", ...labels }, networking };
}

const ORDERS = {
  selector: { dataplaneLabels: { matchLabels: { app: "orders" } } },
  ports: [{ port: 80, targetPort: "api", appProtocol: "grpc" }],
};

const external = (name: string, endpoints: object[]) => ({
  type: "MeshExternalService",
  name,
  spec: { match: { type: "HostnameGenerator", port: 443, protocol: "grpc" }, endpoints },
});

const bindLocalhost = (server: Server) =>
  promisify(server.bindAsync.bind(server))("127.0.0.1:0", ServerCredentials.createInsecure());

const to = (...names: string[]) => ({ backendRefs: names.map((name) => service(name)) });
const when = (match: object, conf: object) => ({ matches: [match], default: conf });

/** Waits for a run of calls that only these answer, each of them at least once. */
const answeredBy = (call: () => Promise<string>, ...names: string[]) =>
  until(async () => expect(Object.keys(await tally(20, call)).toSorted()).toEqual(names));

/** Keeps four calls in flight. The function that it returns stops them, and gives every outcome that there was. */
function steadyLoad(call: () => Promise<string>) {
  const outcomes = new Set<string>();
  let running = true;
  const loops = Array.from({ length: 4 }, async () => {
    for (let calls = 0; running && calls < 100_000; calls++) outcomes.add(await call());
  });
  const stop = async () => {
    running = false;
    await Promise.allSettled(loops);
    return [...outcomes].toSorted();
  };
  onTestFinished(() => {
    running = false;
  });
  return stop;
}

export function proxylessSuite(command: () => string[]) {
  /** The test fails if the client rejects anything. */
  async function start(resources: unknown[], options: ClientOptions & ControlPlaneOptions = {}) {
    const { zone, ignoreDeletion, ...forPlane } = options;
    const started = await startPlane([caller("client", {}), ...resources], forPlane);
    onTestFinished(() => expect(started.logs.filter(({ message }) => message.includes("rejected"))).toEqual([]));
    return { ...started, call: startClient(command(), started.xds, { zone, ignoreDeletion }) };
  }

  test("balances over every kind of service, with many targets on one stream", async () => {
    const [byIp, byName] = [await grpcBackend("by-ip"), await grpcBackend("by-name")];
    const namespaced = { "k8s.kuma.io/namespace": "shop" };
    const { call, apply } = await start([
      await backend("a", "tagged"),
      await backend("b", "tagged"),
      await member("one"),
      await member("two"),
      await member("three", namespaced),
      { type: "MeshService", name: "orders", spec: ORDERS },
      {
        apiVersion: "kuma.io/v1alpha1",
        kind: "MeshService",
        metadata: { name: "billing", namespace: "shop" },
        spec: { ...ORDERS, selector: { dataplaneLabels: { matchLabels: namespaced } } },
      },
      {
        apiVersion: "v1",
        kind: "Service",
        metadata: { name: "stock", namespace: "shop" },
        spec: { ports: [{ name: "api", port: 80, appProtocol: "grpc" }] },
      },
      {
        apiVersion: "discovery.k8s.io/v1",
        kind: "EndpointSlice",
        metadata: { name: "stock-1", namespace: "shop", labels: { "kubernetes.io/service-name": "stock" } },
        addressType: "IPv4",
        ports: [{ name: "api", port: (await grpcBackend("pod")).port }],
        endpoints: [{ addresses: [HOST] }],
      },
      external("outside", [{ address: HOST, port: byIp.port }]),
    ]);
    await Promise.all([
      answeredBy(() => call("tagged"), "a", "b"),
      answeredBy(() => call("tagged:1234"), "a", "b"),
      answeredBy(() => call("orders:80"), "one", "three", "two"),
      answeredBy(() => call("billing.shop:80"), "three"),
      answeredBy(() => call("stock.shop.svc.cluster.local:80"), "pod"),
      answeredBy(() => call("outside:443"), "by-ip"),
    ]);
    expect(await tally(20, () => call("tagged"))).toEqual({ a: 10, b: 10 });

    // Only `localhost` is sure to resolve, so this backend listens there too.
    const port = await bindLocalhost(byName.server);
    await apply(
      external("named", [{ address: "localhost", port }]),
      external("failover", [
        { address: HOST, port: nextPort() },
        { address: "localhost", port, priority: 1 },
      ]),
    );
    await answeredBy(() => call("named:443"), "by-name");
    await answeredBy(() => call("failover:443"), "by-name");
  });

  test("follows splits and matches, and rejects none of what it cannot do", async () => {
    const header = (name: string, rest: object) => ({ headers: [{ name, ...rest }] });
    const { call } = await start([
      ...(await Promise.all(["main", "v1", "v2", "v3"].map((name) => backend(name)))),
      httpRoute("routes", "main", [
        when(header("x-case", { value: "split" }), to("v1", "v2")),
        when(header("x-case", { type: "RegularExpression", value: "re-[0-9]+" }), to("v3")),
        when({ method: "POST", ...header("x-case", { type: "Prefix", value: "post" }) }, to("v1")),
        when({ method: "GET" }, to("v3")),
        when(
          {
            headers: [
              { name: "x-flag", type: "Present" },
              { name: "x-case", type: "Absent" },
            ],
          },
          to("v2"),
        ),
        when({ queryParams: [{ name: "q", type: "Exact", value: "1" }] }, to("v3")),
        when(header("x-case", { value: "missing" }), to("nowhere")),
        when(header("x-case", { value: "half" }), to("v1", "nowhere")),
        when(header("x-case", { value: "redirect" }), {
          filters: [{ type: "RequestRedirect", requestRedirect: { hostname: "elsewhere" } }],
        }),
        when(header("x-case", { value: "mirror" }), {
          filters: [{ type: "RequestMirror", requestMirror: { backendRef: service("v3") } }],
        }),
        prefixRule("/test.Gone", to("nowhere")),
      ]),
    ]);
    const withCase = (value: string) => () => call("main", { "x-case": value });
    await answeredBy(() => call("main"), "main");
    await answeredBy(withCase("split"), "v1", "v2");
    await answeredBy(withCase("re-12"), "v3");
    await answeredBy(withCase("posted"), "v1");
    await answeredBy(() => call("main", { "x-flag": "1" }), "v2");
    await answeredBy(() => call("main", { "x-flag": "1", "x-case": "other" }), "main");
    await answeredBy(withCase("mirror"), "main");
    await answeredBy(withCase("half"), "UNAVAILABLE", "v1");
    expect(await withCase("missing")()).toBe("UNAVAILABLE");
    expect(await withCase("redirect")()).toBe("UNAVAILABLE");
    expect(await call("main", {}, "/test.Gone/Say")).toBe("UNAVAILABLE");
    expect(await call("main", {}, "/test.GoneNot/Say")).toBe("UNIMPLEMENTED");
  });

  test("takes its deadline and its retries from the policies", async () => {
    const attempts: Record<string, number> = {};
    const { call, apply } = await start([
      await backend("slow", "slow", "grpc", () => {}),
      await backend("stream", "stream", "grpc", () => {}),
      await backend("patient", "patient", "grpc", (_, respond) => void setTimeout(respond, 50, null, "patient")),
      await backend("flaky", "flaky", "grpc", ({ metadata }, respond) => {
        const [id, code] = [String(metadata.get("id")), Number(metadata.get("code"))];
        attempts[id] = (attempts[id] ?? 0) + 1;
        respond(attempts[id] > 2 ? null : { code }, "flaky");
      }),
      toPolicy("MeshTimeout", "short", { idleTimeout: "1ms", http: { requestTimeout: "200ms" } }, "slow"),
      toPolicy("MeshTimeout", "none", { idleTimeout: "1ms", http: { requestTimeout: "0s" } }, "patient"),
      toPolicy("MeshTimeout", "whole", { http: { requestTimeout: "1h", maxStreamDuration: "200ms" } }, "stream"),
    ]);
    // grpc-js would take an idle timeout for a deadline.
    expect(await call("patient")).toBe("patient");
    // The clients set no deadline of their own, so only the policy can end these.
    expect(await call("slow")).toBe("DEADLINE_EXCEEDED");
    expect(await call("stream")).toBe("DEADLINE_EXCEEDED");

    let lastId = 0;
    const failingTwice = async (code: status) => {
      const id = String(++lastId);
      return [await call("flaky", { id, code: String(code) }), attempts[id]];
    };
    expect(await failingTwice(status.UNAVAILABLE)).toEqual(["UNAVAILABLE", 1]);
    await apply(toPolicy("MeshRetry", "internal", { grpc: { numRetries: 2 } }, "flaky"));
    await until(async () => expect(await failingTwice(status.UNAVAILABLE)).toEqual(["flaky", 3]));
    expect(await failingTwice(status.INTERNAL)).toEqual(["INTERNAL", 1]);
    const grpc = { numRetries: 1, retryOn: ["Internal"], backOff: { baseInterval: "1ms" } };
    await apply(toPolicy("MeshRetry", "internal", { grpc }, "flaky"));
    await until(async () => expect(await failingTwice(status.INTERNAL)).toEqual(["INTERNAL", 2]));
    // Many times, since gRPC Core hangs on about half of the retries that it is told to make after 1 ms.
    for (let done = 0; done < 10; done++) expect(await failingTwice(status.INTERNAL)).toEqual(["INTERNAL", 2]);
    expect(await failingTwice(status.UNAVAILABLE)).toEqual(["UNAVAILABLE", 1]);
  });

  test("hashes on a header, and accepts every other balancer and policy", async () => {
    const names = ["a", "b", "c"];
    const balancer = (type: string, rest: object = {}) =>
      toPolicy("MeshLoadBalancingStrategy", "balance", { loadBalancer: { type }, ...rest });
    const hashPolicies = [{ type: "Header", header: { name: "user" } }];
    const { call, apply } = await start([
      ...(await Promise.all(names.map((name) => backend(name, "pool")))),
      balancer("RingHash", { hashPolicies }),
      toPolicy("MeshHealthCheck", "check", { grpc: {} }),
      toPolicy("MeshAccessLog", "log", { backends: [{ type: "File", file: { path: "/dev/null" } }] }),
      policy("MeshTrace", "trace", {
        default: { backends: [{ type: "Zipkin", zipkin: { url: `http://${HOST}:${nextPort()}/spans` } }] },
      }),
    ]);
    const answersFor = async (user: number) =>
      Object.keys(await tally(6, () => call("pool", { user: `user-${user}` })));
    const sticky = async () => {
      const answers = await Promise.all(Array.from({ length: 12 }, (_, user) => answersFor(user)));
      expect(answers.filter((each) => each.length > 1)).toEqual([]);
      expect(new Set(answers.flat()).size).toBeGreaterThan(1);
      expect(names).toEqual(expect.arrayContaining(answers.flat()));
    };
    await until(sticky);
    for (const type of ["LeastRequest", "Random"]) {
      await apply(balancer(type));
      await answeredBy(() => call("pool", { user: "one" }), ...names);
      await apply(balancer("Maglev", { hashPolicies }));
      await until(sticky);
    }
  });

  test("a circuit breaker ejects a failing endpoint, and limits calls in flight", async () => {
    const held: (() => void)[] = [];
    const failurePercentage = { threshold: 50, minimumHosts: 2, requestVolume: 1 };
    const outlierDetection = {
      interval: "100ms",
      baseEjectionTime: "60s",
      detectors: { failurePercentage, totalFailures: {} },
    };
    const { call } = await start([
      NO_RETRIES,
      await backend("good", "pool"),
      await backend("bad", "pool", "grpc", (_, respond) => respond({ code: status.INTERNAL })),
      await backend("busy", "busy", "grpc", (_, respond) => void held.push(() => respond(null, "busy"))),
      toPolicy("MeshCircuitBreaker", "eject", { outlierDetection }, "pool"),
      toPolicy("MeshCircuitBreaker", "limit", { connectionLimits: { maxRequests: 1 } }, "busy"),
    ]);
    await until(async () => (await call("pool")) === "INTERNAL");
    await answeredBy(() => call("pool"), "good");
    const first = call("busy");
    await until(() => held.length === 1);
    expect(await call("busy")).toBe("UNAVAILABLE");
    held[0]!();
    expect(await first).toBe("busy");
  });

  test("runs a fault filter that a patch adds, and goes without other filters", async () => {
    const filter = (name: string, type: string, fields: object) => ({
      httpFilter: {
        operation: "AddFirst",
        value: JSON.stringify({
          name,
          typedConfig: { "@type": `type.googleapis.com/envoy.extensions.filters.http.${type}`, ...fields },
        }),
      },
    });
    const appendModifications = [
      filter("buffer", "buffer.v3.Buffer", { maxRequestBytes: 1 }),
      filter("fault", "fault.v3.HTTPFault", { abort: { grpcStatus: status.DATA_LOSS, percentage: { numerator: 50 } } }),
    ];
    const { call } = await start([
      await backend("a"),
      policy("MeshProxyPatch", "patch", { default: { appendModifications } }),
    ]);
    await answeredBy(() => call("a"), "DATA_LOSS", "a");
  });

  test.for([false, true])(
    "a target works from when it exists until it is deleted (ignore_resource_deletion: %s)",
    async (ignoreDeletion) => {
      const late = [await backend("tagged"), { type: "MeshService", name: "orders", spec: ORDERS }];
      const { call, apply, remove, plane } = await start([await member("one"), await backend("stays")], {
        ignoreDeletion,
      });
      const both = async () => [await call("tagged"), await call("orders:80")];
      expect(await both()).toEqual(["UNAVAILABLE", "UNAVAILABLE"]);
      expect(await call("no/such service")).toBe("UNAVAILABLE");
      expect(plane.diagnostics().filter(({ code }) => code === "not-found")).toHaveLength(3);
      for (let round = 0; round < 2; round++) {
        await apply(...late);
        await until(async () => expect(await both()).toEqual(["tagged", "one"]));
        await remove(...late);
        await until(async () => expect(await both()).toEqual(["UNAVAILABLE", "UNAVAILABLE"]));
        expect(await call("stays")).toBe("stays");
      }
    },
  );

  test("a service that is not declared as gRPC is still balanced and split, with a warning", async () => {
    const { call, apply, plane } = await start([
      await backend("a", "plain", "tcp"),
      await backend("b", "plain", "tcp"),
      await backend("c", "next", "tcp"),
      await backend("web", "web", "http"),
      await backend("h2", "h2", "http2"),
    ]);
    await answeredBy(() => call("plain"), "a", "b");
    expect([await call("web"), await call("h2")]).toEqual(["web", "h2"]);
    expect(plane.diagnostics().map(({ message }) => /dials "(\w+)"/.exec(message)?.[1])).toEqual(["plain", "web"]);
    await apply(tcpRoute("split", "plain", [service("next"), service("nowhere")]));
    await answeredBy(() => call("plain"), "UNAVAILABLE", "c");
  });

  test("no call fails while a route moves between clusters, with retries off", async () => {
    const names = ["blue", "green", "red"];
    const route = (name: string) => httpRoute("move", "main", [prefixRule("/", to(name))]);
    const backends = await Promise.all(["main", ...names].map((name) => backend(name)));
    const { call, apply } = await start([NO_RETRIES, ...backends, route("red")]);
    await answeredBy(() => call("main"), "red");
    const stop = steadyLoad(() => call("main"));
    for (let move = 0; move < 18; move++) {
      const name = names[move % names.length]!;
      await apply(route(name));
      await until(async () => (await call("main")) === name);
    }
    expect(await stop()).toEqual(names);
  });

  test("no call fails while the control plane restarts", async () => {
    const resources = [NO_RETRIES, await backend("a"), await backend("b"), await backend("c")];
    const xds = { listen: `${HOST}:${nextPort()}` };
    const { call, plane } = await start(resources, { xds });
    expect([await call("a"), await call("b")]).toEqual(["a", "b"]);
    const stop = steadyLoad(() => call("a"));
    await plane.close();
    const next = await startPlane([caller("client", {}), ...resources], { xds });
    await next.apply(httpRoute("move", "b", [prefixRule("/", to("c"))]));
    await until(async () => (await call("b")) === "c");
    expect(await stop()).toEqual(["a"]);
  });

  test("stays in its zone, fails over when that is down or unready, and comes back", async () => {
    const [first, second, away] = await Promise.all(["first", "second", "away"].map((name) => grpcBackend(name)));
    const inZone = ({ name, port }: typeof first, zone: string, state = "Ready") => ({
      type: "Dataplane",
      name,
      labels: { app: "orders", "topology.kubernetes.io/zone": zone },
      networking: { address: HOST, inbound: [{ name: "api", port, state }] },
    });
    const { call, apply, xds } = await start(
      [
        { type: "MeshService", name: "orders", spec: { ...ORDERS, trafficDistribution: "PreferSameZone" } },
        inZone(first, "east"),
        inZone(second, "east"),
        inZone(away, "west"),
      ],
      { zone: "east" },
    );
    const fromWest = startClient(command(), xds, { zone: "west" });
    const order = () => call("orders:80");
    expect(["first", "second"]).toContain(await order());
    await answeredBy(order, "first", "second");
    expect(await tally(20, () => fromWest("orders:80"))).toEqual({ away: 20 });

    await apply(inZone(first, "east", "NotReady"), inZone(second, "east", "NotReady"));
    await answeredBy(order, "away");
    await apply(inZone(first, "east"), inZone(second, "east"));
    await answeredBy(order, "first", "second");

    // The control plane is not told of this, so the client must fail over by itself.
    for (const { server } of [first, second]) server.forceShutdown();
    await answeredBy(order, "away");
    await grpcBackend("back", undefined, first.port);
    await answeredBy(order, "back");
  });

  test("a guard that it cannot enforce stops its calls, even if it ignores deletions", async () => {
    const guard = definePolicy({
      kind: "MeshGate",
      guardsTraffic: true,
      conf: z.object({}),
      outbound: {
        listener(listener) {
          const typedConfig = typed("envoy.extensions.filters.http.rbac.v3.RBAC", { rules: {} });
          for (const manager of httpManagers(listener)) manager.httpFilters?.unshift({ name: "gate", typedConfig });
        },
      },
    });
    const resources = [await backend("vault"), await backend("open")];
    const { call, plane, remove } = await start(resources, { plugins: [guard], ignoreDeletion: true });
    expect(await call("vault")).toBe("vault");
    const gate = toPolicy("MeshGate", "gate", {}, "vault");
    const { diagnostics } = await plane.apply([gate]);
    expect(diagnostics).toMatchObject([{ severity: "error", code: "unsupported", resource: "MeshGate/default/gate" }]);
    await answeredBy(() => call("vault"), "UNAVAILABLE");
    expect(await call("open")).toBe("open");
    await remove(gate);
    await answeredBy(() => call("vault"), "vault");
  });
}
