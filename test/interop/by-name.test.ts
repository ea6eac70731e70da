// Unchanged programs call services by name, between captured workloads in strict mutual TLS.
import { spawnSync } from "node:child_process";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import * as grpc from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { definePolicy, headersToAdd, z } from "../../pkg/policy/index.ts";
import { announceSkip } from "../support/announce-skip.ts";
import { capturedDataplane, httpApp, httpCall, startCapturedMesh } from "../support/captured.ts";
import { MODES } from "../support/envoy.ts";
import { describeWithNamespaces, type Host } from "../support/namespaces.ts";
import { ECHO } from "../support/network.ts";
import { say, tcpEcho, udpEcho } from "../support/probes.ts";
import { ROOT } from "../support/project.ts";
import { httpRoute, policy, prefixRule, service, toPolicy } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh, permission } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const hasMariaDb = ["mariadbd", "mariadb"].every((program) => spawnSync(program, ["--version"]).status === 0);
if (!hasMariaDb)
  announceSkip("the call to a database by name", "It needs mariadb-server-core and mariadb-client-core.");

const tagged = (name: string, port: number, protocol: string) => ({
  name,
  port,
  tags: { "kuma.io/service": name, "kuma.io/protocol": protocol },
});
const DOORS = permission("doors", [{ kind: "Mesh" }, "Allow"], [service("batch"), "Deny"]);

async function curl(from: Host, url: string) {
  const { stdout } = await from.run("curl", "-s", "--noproxy", "*", "-m", "10", "-w", " %{http_code}", url);
  return stdout;
}

/** Runs a script as a process of the host, and gives what it printed. */
const node = async (on: Host, script: string) =>
  (await on.run("env", "-i", `NODE_PATH=${ROOT}/node_modules`, process.execPath, "-e", script)).stdout.trim();

const grpcCall = (from: Host, target: string) =>
  node(
    from,
    `const grpc = require("@grpc/grpc-js");
    const client = new grpc.Client("${target}", grpc.credentials.createInsecure());
    client.makeUnaryRequest("/test.Echo/Say", Buffer.from, String, "hi", (error, answer) => {
      console.log(error ? grpc.status[error.code] : answer);
      client.close();
    });`,
  );

const datagram = (from: Host, name: string, port: number) =>
  node(
    from,
    `const socket = require("dgram").createSocket("udp4");
    socket.connect(${port}, "${name}", () => socket.send("hi"));
    socket.on("message", (answer) => process.exit(console.log(String(answer))));
    setTimeout(process.exit, 1000);`,
  );

async function startThree(resources: object[], inbound: object[], { flags = [] as string[], ...options } = {}) {
  const mesh = await startCapturedMesh([mtlsMesh(), ...resources], options);
  const [web, batch, shop] = [await mesh.addHost("web"), await mesh.addHost("batch"), await mesh.addHost("shop")];
  const agents = await Promise.all([
    mesh.join(web, undefined, flags),
    mesh.join(batch),
    mesh.join(shop, capturedDataplane(shop, { inbound })),
  ]);
  return { mesh, web, batch, shop, agents };
}

describeWithNamespaces("a call by name", () => {
  test("works for curl, gRPC and UDP, with a route, a timeout, a deny and a third party's plugin in force", async () => {
    const stamp = definePolicy({
      kind: "MeshStamp",
      conf: z.object({ value: z.string() }),
      outbound: {
        virtualHost: (host, { conf }) =>
          void (host.requestHeadersToAdd = headersToAdd({ set: [{ name: "x-stamp", ...conf }] })),
      },
    });
    const resources = [
      DOORS,
      httpRoute("trial", "orders", [prefixRule("/new", { backendRefs: [service("canary")] })]),
      toPolicy("MeshTimeout", "quick", { http: { requestTimeout: "1s" } }, "orders"),
      toPolicy("MeshStamp", "all", { value: "seen" }),
      policy("MeshTLS", "stats", {
        targetRef: { kind: "Dataplane", name: "shop", sectionName: "stats" },
        rules: [{ default: { mode: "Permissive" } }],
      }),
    ];
    const inbound = [
      tagged("orders", 8080, "http"),
      tagged("canary", 8081, "http"),
      tagged("echo", 9090, "grpc"),
      tagged("stats", 8125, "udp"),
    ];
    const { mesh, web, batch, shop } = await startThree(resources, inbound, { plugins: [stamp] });
    const requests = await httpApp(
      shop,
      8080,
      "0.0.0.0",
      ({ url }, response) => url === "/slow" || response.end("orders"),
    );
    await httpApp(shop, 8081, shop.address, (_, response) => response.end("canary"));
    await udpEcho(shop, "stats", 8125);
    const server = new grpc.Server();
    server.addService(ECHO, { say: (_, respond) => respond(null, "echo") });
    const injector = server.createConnectionInjector(grpc.ServerCredentials.createInsecure());
    await shop.listen(
      net.createServer((socket) => injector.injectConnection(socket)),
      9090,
    );
    onTestFinished(() => server.forceShutdown());

    await until(async () => (await curl(web, "http://orders.mesh")) === "orders 200");
    expect(requests[0].headers).toMatchObject({
      "x-stamp": "seen",
      "x-forwarded-client-cert": expect.stringContaining("URI=spiffe://default/web"),
    });
    expect(await curl(web, "http://orders.mesh/new")).toBe("canary 200");
    expect(await curl(web, "http://orders.mesh/slow")).toMatch(/ 504$/);
    expect(await grpcCall(web, "echo.mesh:80")).toBe("echo");
    await until(async () => (await datagram(web, "stats.mesh", 80)) === "stats:hi");

    await until(async () => (await curl(batch, "http://orders.mesh")).endsWith(" 403"));
    expect(await grpcCall(batch, "echo.mesh:80")).toBe("PERMISSION_DENIED");
    for (const outsider of [mesh.hub, batch]) expect(await curl(outsider, `http://${shop.address}:8080`)).toBe(" 000");
  });

  test.skipIf(!hasMariaDb)(
    "works for a database that speaks first, whose greeting a denied caller never hears",
    async () => {
      const db = policy("MeshService", "db", {
        selector: { dataplaneRef: { name: "shop" } },
        ports: [{ port: 3306, appProtocol: "tcp" }],
      });
      // A match with no port has Envoy inspect whatever passes through, and must leave the mesh's own services alone.
      const anyPort = policy("MeshPassthrough", "docs", {
        default: { appendMatch: [{ type: "Domain", value: "docs.example.test", protocol: "tls" }] },
      });
      const { web, batch, shop } = await startThree([DOORS, db, anyPort], [{ port: 3306, protocol: "tcp" }]);
      await shop.sh("mkdir data");
      const flags = "--user=root --skip-grant-tables --skip-name-resolve --skip-innodb --default-storage-engine=Aria";
      shop.daemon([
        "mariadbd",
        "--no-defaults",
        `--datadir=${shop.dir}/data`,
        `--socket=${shop.dir}/socket`,
        `--pid-file=${shop.dir}/pid`,
        ...flags.split(" "),
      ]);
      const query = (from: Host) =>
        from.run("mariadb", "--no-defaults", "--connect-timeout=5", "-Nh", "db.svc.mesh.local", "-e", "SELECT 6 * 7");
      await until(async () => (await query(web)).stdout === "42\n");
      expect((await query(batch)).stderr).toMatch(/reading initial communication packet/);
    },
  );

  test("reaches a Kubernetes Service at its cluster IPs, and of other services only those that are listed", async () => {
    const mesh = await startCapturedMesh([]);
    const [{ hub }, web] = [mesh, await mesh.addHost("web")];
    await httpApp(hub, 8080);
    const clusterIPs = ["198.51.100.7", "2001:db8:7::7"];
    const metadata = { name: "cart", namespace: "shop" };
    await mesh.apply(
      {
        apiVersion: "v1",
        kind: "Service",
        metadata,
        spec: { clusterIPs, clusterIP: clusterIPs[0], ports: [{ port: 80, appProtocol: "http" }] },
      },
      {
        apiVersion: "v1",
        kind: "Endpoints",
        metadata,
        subsets: [{ addresses: [{ ip: hub.address }], ports: [{ port: 8080 }] }],
      },
      {
        type: "Dataplane",
        name: "hub",
        networking: { address: hub.address, inbound: [tagged("orders", 8080, "http"), tagged("ledger", 8080, "http")] },
      },
    );
    const transparentProxying = {
      reachableServices: ["orders"],
      reachableBackends: { refs: [service("cart", { namespace: "shop" })] },
    };
    await mesh.join(web, capturedDataplane(web, { transparentProxying }), ["--dns-resolver", `${hub.address}:5353`]);
    await web.sh(`ip route add default via ${hub.address}; ip -6 route add default via ${hub.address6}`);
    await until(async () => (await curl(web, "http://orders.mesh")) === "hub 200");
    for (const address of clusterIPs) expect(await httpCall(web, 80, address)).toBe("hub");
    expect(await httpCall(web, 80, mesh.addressOf("ledger"))).toBe("closed");
  });

  test("leaves MeshMetric's port open to a scraper, and the agent's way to the app", async () => {
    const metrics = policy("MeshMetric", "all", {
      default: {
        applications: [{ name: "app", port: 8080, path: "/metrics" }],
        backends: [{ type: "Prometheus", prometheus: { port: 5670, path: "/metrics" } }],
      },
    });
    const mesh = await startCapturedMesh([mtlsMesh(), ALLOW_ALL, metrics]);
    for (const family of ["address", "address6"] as const) {
      const shop = await mesh.addHost(`shop-${family}`);
      await httpApp(shop, 8080, shop[family], (_, response) => response.end("orders_total 3\n"));
      await mesh.join(
        shop,
        capturedDataplane(shop, { address: shop[family], inbound: [tagged("orders", 8080, "http")] }),
      );
      const scrape = () => httpCall(mesh.hub, 5670, shop[family], { path: "/metrics" });
      await until(async () => expect(await scrape()).toMatch(/^orders_total\S* 3$/m));
    }
  });

  test.for(MODES)(
    "never fails, and no open connection is cut, while 200 services come and go (%s)",
    { timeout: 300_000 },
    async (mode) => {
      const { mesh, web, shop, agents } = await startThree(
        [ALLOW_ALL],
        [tagged("orders", 8080, "http"), tagged("ledger", 7000, "tcp")],
        { flags: mode === "sotw" ? ["--sotw"] : [] },
      );
      await Promise.all([
        httpApp(shop, 8080),
        tcpEcho(shop, "ledger", 7000),
        tcpEcho(mesh.hub, "outside", 7000),
        httpApp(mesh.hub, 8080),
      ]);
      await until(async () => (await curl(web, "http://orders.mesh")) === "shop 200");
      const kept = [await web.connect(80, "ledger.mesh"), await web.connect(7000, mesh.hub.address)];
      const [before, answers] = [await agents[0].listenerTimes(), {}];
      let isChurning = true;
      async function keepCalling(call: () => Promise<unknown>) {
        for (; isChurning; await sleep(2)) {
          const answer = String(await call());
          answers[answer] = (answers[answer] ?? 0) + 1;
        }
      }
      const load = Promise.all([
        ...kept.map((socket) => keepCalling(() => say(socket))),
        ...[1, 2, 3].map(() => keepCalling(() => httpCall(web, 80, "orders.mesh"))),
      ]);
      const passing = (index: number) =>
        policy("MeshExternalService", `passing-${index}`, {
          match: { port: 80, protocol: index % 2 ? "tcp" : "http" },
          endpoints: [{ address: mesh.hub.address, port: 8080 }],
        });
      try {
        for (let index = 0; index < 200; index++) {
          await mesh.apply(passing(index));
          if (index % 20 === 0)
            await until(async () => (await httpCall(web, 80, `passing-${index}.extsvc.mesh.local`)) === "hub");
        }
        for (let index = 0; index < 200; index++) await mesh.remove(passing(index));
      } finally {
        isChurning = false;
        await load;
      }
      expect(Object.keys(answers).toSorted()).toEqual(["ledger:hi", "outside:hi", "shop"]);
      expect(answers["shop"]).toBeGreaterThan(200);
      expect(await agents[0].stat("^listener_manager.listener_removed$")).toBeGreaterThanOrEqual(200);
      // A drain would take longer than this test to cut anything, so it is shown that none has begun.
      expect(await agents[0].listenerTimes()).toEqual(before);
    },
  );
});
