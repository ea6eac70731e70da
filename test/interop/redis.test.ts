import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { announceSkip } from "../support/announce-skip.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { HOST, nextPort, tcpBackend, tcpConnection, tcpSay } from "../support/network.ts";
import { INSTALLING, packedProject } from "../support/packed.ts";
import { ROOT } from "../support/project.ts";
import { caller, policy, service, toPolicy } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const HAS_REDIS = spawnSync("redis-server", ["--version"]).status === 0;
if (!HAS_REDIS)
  announceSkip("the Redis example", "There is no redis-server on PATH. Install the package of that name.");

const README = readFileSync(join(ROOT, "examples/redis/README.md"), "utf8");
const [SERVICE, POLICY] = Array.from(README.matchAll(/^```yaml.*\n([^]*?)^```/gm), ([, text]) => text);

const encoded = (line: string) => {
  const words = line.split(" ");
  return `*${words.length}\r\n${words.map((word) => `$${word.length}\r\n${word}\r\n`).join("")}`;
};
const ask = (port: number, line: string) => tcpSay(port, encoded(line)).catch(() => "closed");
const [OK, NIL, HELLO] = ["+OK\r\n", "$-1\r\n", "$5\r\nhello\r\n"];

async function startRedis() {
  const port = nextPort();
  // Protected mode takes a client at any loopback address but 127.0.0.1 for a stranger.
  const flags = ["--bind", HOST, "--port", String(port), "--save", "", "--protected-mode", "no"];
  const child = spawn("redis-server", flags, { cwd: folderWith().dir, stdio: "ignore" });
  const exited = once(child, "exit");
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
  await until(async () => (await ask(port, "PING")) === "+PONG\r\n");
  return port;
}

const allowing = (...names: string[]) =>
  policy("MeshTrafficPermission", "callers", {
    from: names.map((app) => ({ targetRef: { kind: "MeshSubset", tags: { app } }, default: { action: "Allow" } })),
  });

describeWithEnvoy("the Redis example", () => {
  describe.skipIf(!HAS_REDIS)("with redis-server", () => {
    test("swaps in Envoy's Redis proxy, behind mutual TLS and permissions", INSTALLING, async () => {
      const [redis, echo, xds] = [await startRedis(), await tcpBackend("echo"), `${HOST}:${nextPort()}`];
      const [inbound, fromWeb, fromOther, toEcho] = Array.from({ length: 4 }, nextPort);
      const cache = { backendRef: service("cache", { port: 6379 }) };
      const workloads = [
        {
          type: "Dataplane",
          name: "cache",
          labels: { app: "cache" },
          networking: { address: HOST, inbound: [{ name: "redis", port: inbound, servicePort: redis }] },
        },
        caller("web", { [fromWeb]: cache, [toEcho]: { backendRef: { kind: "MeshExternalService", name: "echo" } } }),
        caller("other", { [fromOther]: cache }),
        policy("MeshExternalService", "echo", { match: { port: 7 }, endpoints: [{ address: HOST, port: echo.port }] }),
        { type: "Mesh", name: "default", mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin" }] } },
        toPolicy("MeshTimeout", "idle", { idleTimeout: "10m" }),
      ];
      const { meshloom, startMeshloom, write } = await packedProject({
        examples: ["redis"],
        files: { "mesh/mesh.json": workloads, "mesh/cache.yaml": SERVICE, "mesh/callers.json": allowing("web") },
      });
      const refused = await meshloom("validate -f mesh");
      expect(refused.stdout + refused.stderr).toMatch(/cache\.yaml.*"redis" is not a protocol; .*load the plugin/);

      const { log } = startMeshloom(
        `run -f mesh --plugin meshloom-plugin-redis --state state --xds ${xds} --api ${HOST}:${nextPort()}`,
      );
      await until(() => log().includes("serving xDS"));
      const envoys = await Promise.all([
        startEnvoy({ id: "default.web", xds, mode: "delta" }),
        startEnvoy({ id: "default.other", xds, mode: "delta" }),
        startEnvoy({ id: "default.cache", xds, mode: "sotw" }),
      ]);
      const [web, other, server] = envoys;
      const counted = (envoy: typeof web, command: string) => envoy.stat(`^redis\\..*\\.command\\.${command}\\.total$`);

      // Until the policy comes, the protocol is carried as TCP, and any command gets through.
      await until(async () => (await ask(fromWeb, "ACL WHOAMI")).includes("default"));
      write("mesh/redis.yaml", POLICY);
      for (const port of [fromWeb, fromOther])
        await until(async () => /^-.*(unsupported|unknown) command/.test(await ask(port, "ACL WHOAMI")));
      await until(async () => (await ask(fromWeb, "GET absent")) === NIL && (await counted(server, "get")) > 0);

      expect(await ask(fromWeb, "SET greeting hello")).toBe(OK);
      expect([await counted(web, "set"), await counted(server, "set")]).toEqual([1, 1]);
      expect(await ask(redis, "GET greeting")).toBe(HELLO);
      expect(await server.stat("^listener\\..*ssl\\.handshake$")).toBeGreaterThan(0);
      expect(await tcpSay(toEcho, "not redis")).toBe("echo:not redis");

      // Neither a caller without permission nor one without a certificate reaches the server.
      expect(await ask(fromOther, "SET greeting bye")).toMatch(/^-/);
      expect(await ask(inbound, "SET greeting bye")).not.toBe(OK);
      expect([await counted(other, "set"), await counted(server, "set")]).toEqual([1, 1]);
      expect(await ask(redis, "GET greeting")).toBe(HELLO);

      // A caller's Redis proxy keeps its connection to the server open, and that must end with its permission.
      const { say } = await tcpConnection(fromWeb);
      expect(await say(encoded("GET greeting"))).toBe(HELLO);
      write("mesh/callers.json", allowing("other"));
      await until(async () => (await ask(fromOther, "GET greeting")) === HELLO);
      await until(async () => (await say(encoded("GET greeting"))).startsWith("-"));
      expect(await ask(fromWeb, "GET greeting")).toMatch(/^-/);
      for (const envoy of envoys) await envoy.expectNoNacks();
    });
  });
});
