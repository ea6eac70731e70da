import { chmodSync, existsSync, readFileSync, renameSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { SERVER_NAME, serverCertificates } from "../support/access.ts";
import { endpointPorts, isRunning, startAgent, type RunningAgent } from "../support/agent.ts";
import { announceSkip } from "../support/announce-skip.ts";
import { describeWithEnvoy, ENVOY } from "../support/envoy.ts";
import { peakMemoryOf } from "../support/memory.ts";
import { describeWithNamespaces, MESHLOOM, startNetwork } from "../support/namespaces.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { project, ROOT } from "../support/project.ts";
import { caller, endpoint, NO_RETRIES } from "../support/resources.ts";
import { until } from "../support/wait.ts";
import { startReplica } from "./replica.ts";

const isRoot = process.getuid?.() === 0;
if (!isRoot) announceSkip("the agent's --proxy-uid", "Only root can become another user.");

/** A control plane on a folder, and a Dataplane `web` that calls the service `api`. */
async function mesh(...flags: string[]) {
  const folder = project({ "mesh/mesh.json": NO_RETRIES });
  const plane = await startReplica("-f", `${folder.dir}/mesh`, "--state", `${folder.dir}/.meshloom`, ...flags);
  const outbound = nextPort();
  return {
    ...folder,
    plane,
    outbound,
    web: caller("web", { [outbound]: "api" }),
    token: async (more = "") => (await folder.meshloom(`token --mesh default --label app=web ${more}`.trim())).stdout,
    /** Moves the service `api` to a new app, and waits for a call through `web` to get there. */
    expectChangeToArrive: async (name: string) => {
      folder.write("mesh/api.json", endpoint("api", "api", "http", (await httpBackend(name)).port));
      await until(async () => (await get(outbound)).body === name);
    },
  };
}

async function instance(xds: string, ...flags: string[]) {
  const [app, port] = [await httpBackend("api"), nextPort()];
  const inbound = { servicePort: app.port, serviceAddress: HOST };
  const dataplane = endpoint(`api-${port}`, "api", "http", port, inbound);
  const agent = startAgent(xds, dataplane, flags);
  await agent.ready();
  return { agent, port, dataplane };
}

const tokensIn = (agent: RunningAgent) => readFileSync(join(agent.workdir(), "token.json"), "utf8");

describeWithEnvoy("the agent", () => {
  test("when killed, takes its Envoy along, and leaves the endpoints within the delay and two seconds", async () => {
    const { plane, web } = await mesh("--deregister-after", "2");
    const [doomed, survivor] = await Promise.all([instance(plane.xds), instance(plane.xds)]);
    const observer = startAgent(plane.xds, web);
    await observer.ready();
    expect(await endpointPorts(observer, "api")).toHaveLength(2);
    doomed.agent.child.kill("SIGKILL");
    await until(async () => expect(await endpointPorts(observer, "api")).toEqual([survivor.port]), 4000);
    expect(doomed.agent.envoyPids().filter(isRunning)).toEqual([]);
    expect(existsSync(doomed.agent.workdir())).toBe(false);
  });

  test("is ready without the control plane once it has been, and gives up waiting for it to leave", async () => {
    const { plane } = await mesh();
    const { agent, port } = await instance(plane.xds);
    await plane.stop("SIGKILL");
    await agent.logged("cannot report");
    expect(await agent.readiness()).toBe("200 READY");
    agent.child.kill("SIGTERM");
    await until(async () => (await agent.readiness()) === "503 TERMINATING");
    expect((await get(port)).body).toBe("api");
    expect(await agent.exited).toEqual([0, null]);
    expect(agent.entries("has not confirmed")).toHaveLength(1);
  });

  test("notices a control plane that stands still, and reports again when it goes on", async () => {
    const { plane } = await mesh();
    const { agent } = await instance(plane.xds);
    void plane.stop("SIGSTOP");
    expect((await agent.logged("cannot report")).reason).toBe("the server does not answer");
    void plane.stop("SIGCONT");
    await agent.logged("plane again");
  });

  test("starts before the control plane, with its admin interface on a port", async () => {
    const { plane, web } = await mesh();
    await plane.stop("SIGTERM");
    const admin = nextPort();
    const agent = startAgent(plane.xds, web, ["--admin", `${HOST}:${admin}`, "--zone", "east"]);
    await until(async () => /^503 (PRE_)?INITIALIZING$/.test(await agent.readiness()));
    await plane.start();
    await agent.ready();
    const { node } = JSON.parse((await get(admin, "/server_info")).body);
    expect(node).toMatchObject({ locality: { zone: "east" }, metadata: { workdir: agent.workdir() } });
  });

  test("leaves an instance alone when another is started with its name by mistake", async () => {
    const { plane, web } = await mesh();
    const { port } = await instance(plane.xds);
    const observer = startAgent(plane.xds, web);
    await observer.ready();
    const twin = startAgent(plane.xds, endpoint(`api-${port}`, "api", "http", nextPort()));
    expect((await twin.logged("refused the proxy")).msg).toMatch(/another proxy is connected as/);
    twin.child.kill("SIGTERM");
    expect(await twin.exited).toEqual([0, null]);
    const later = await instance(plane.xds);
    await until(async () => (await endpointPorts(observer, "api")).includes(later.port));
    expect(await endpointPorts(observer, "api")).toEqual([port, later.port]);
  });

  test("is among the endpoints again once a twin with the same Dataplane has left", async () => {
    const { plane, web } = await mesh();
    const { port, dataplane } = await instance(plane.xds);
    const [observer, twin] = [startAgent(plane.xds, web), startAgent(plane.xds, dataplane)];
    for (const agent of [observer, twin]) await agent.ready();
    twin.child.kill("SIGTERM");
    expect(await twin.exited).toEqual([0, null]);
    await until(async () => expect(await endpointPorts(observer, "api")).toEqual([port]));
  });

  test("starts twice on one machine with no --readiness", async () => {
    const { plane } = await mesh();
    const agents = ["a", "b"].map((name) => startAgent(plane.xds, caller(name, {}), [], { MESHLOOM_READINESS: "" }));
    for (const agent of agents) await agent.logged("the proxy is ready");
    const addresses = agents.map((agent) => agent.entries("serving /ready")[0].readiness);
    expect(new Set(addresses).size).toBe(2);
    for (const address of addresses) expect((await fetch(`http://${address}/ready`)).status).toBe(200);
  });

  describe.for(["current", "1.36.4"])("with the %s Envoy", (version) => {
    const envoyFlag = async () => {
      const script = join(ROOT, "test/support/envoy.sh");
      return ["--envoy", version === "current" ? ENVOY : (await project().run(script, version)).stdout.trim()];
    };

    test("renews its token, so that it outlasts the file's, and never logs one", async () => {
      const { plane, web, dir, write, token, expectChangeToArrive } = await mesh("--require-tokens");
      const flags = [...(await envoyFlag()), "--token-file", `${dir}/token`, "--log-level", "debug"];
      const first = await token("--valid-for 6s");
      write("token", first);
      const agent = startAgent(plane.xds, web, [...flags, "--envoy-log-level", "trace"]);
      await agent.ready();
      await agent.logged("in the file expires soon");
      await agent.logged("in the file has expired");
      await until(() => agent.entries("renewed the token").length >= 3);
      await agent.logged("it reconnects with the newest");
      expect(agent.entries("refused the proxy: the credential has expired")).toEqual([]);
      await expectChangeToArrive("later");
      expect(agent.envoyPids()).toHaveLength(1);
      expect(await agent.readiness()).toBe("200 READY");
      expect(agent.log().match(/eyJ[\w-]{20}/)?.[0]).toBeUndefined();
    });

    test("takes a new token and a new CA, however the files are replaced, and keeps them through bad ones", async () => {
      const [before, after] = [await serverCertificates(), await serverCertificates()];
      const served = project({ cert: before.cert, key: before.key });
      const secured = await mesh("--tls-cert", `${served.dir}/cert`, "--tls-key", `${served.dir}/key`);
      const { plane, dir, write, token, meshloom, expectChangeToArrive } = secured;
      const [first, second, third] = [await token(), await token(), await token()];
      // As a kubelet lays out a volume.
      const publish = (name: string, files: Record<string, string>) => {
        for (const [file, text] of Object.entries(files)) write(`${name}/${file}`, text);
        symlinkSync(name, `${dir}/next`);
        renameSync(`${dir}/next`, `${dir}/data`);
      };
      publish("v1", { token: first, ca: before.caCert });
      const app = await httpBackend("web");
      const probed = { port: nextPort(), servicePort: app.port, serviceAddress: HOST, serviceProbe: { tcp: {} } };
      const web = { ...secured.web, networking: { ...secured.web.networking, inbound: [probed] } };
      const files = ["--token-file", `${dir}/data/token`, "--ca-cert", `${dir}/data/ca`, "--server-name", SERVER_NAME];
      const agent = startAgent(plane.xds, web, [...(await envoyFlag()), ...files]);
      await agent.ready();
      const stat = async (name: string) => Number((await agent.admin(`/stats?filter=^${name}$`)).split(": ")[1]);
      const revoke = async (text: string) => {
        write("revoked", text);
        expect((await meshloom("token --revoke revoked")).code).toBe(0);
      };
      /** Only with the right token and CA can ADS, HDS and the agent's own stream all come back. */
      async function expectToReconnect(name: string) {
        await plane.stop("SIGKILL");
        const [specifiers, returns] = [await stat("hds_delegate.requests"), agent.entries("plane again").length];
        await plane.start();
        await expectChangeToArrive(name);
        await until(async () => (await stat("hds_delegate.requests")) > specifiers);
        await until(() => agent.entries("plane again").length > returns);
      }

      publish("v2", { token: second, ca: after.caCert });
      await until(() => agent.entries("read a changed file").length === 2);
      await revoke(first);
      served.write("cert", after.cert);
      served.write("key", after.key);
      await expectToReconnect("after a swap");

      write("data/token", third.slice(0, -10));
      write("data/ca", before.caCert + after.caCert.slice(0, 200));
      expect((await agent.logged("cannot use a file")).reason).toMatch(/cut short/);
      await until(() => agent.entries("read a changed file").length === 3);
      await expectToReconnect("after half a write");

      rmSync(`${dir}/data/ca`);
      write("data/token", (await meshloom("token --operator ann")).stdout);
      await until(() => agent.entries("cannot use a file").length === 3);
      expect(tokensIn(agent)).toContain(second);

      write("data/new", third);
      renameSync(`${dir}/data/new`, `${dir}/data/token`);
      await until(() => tokensIn(agent).includes(third));
      await revoke(second);
      await expectToReconnect("after a rename");
      expect(agent.envoyPids()).toHaveLength(1);
      expect(agent.log()).not.toMatch(/rejected|deprecated|eyJ/i);
      expect(peakMemoryOf(agent.child.pid)).toBeLessThan(70e6);
    });

    test("sends its token to no server with another name or CA", async () => {
      const [real, other] = [await serverCertificates(), await serverCertificates()];
      const { plane, web, dir, write, token } = await mesh(
        "--tls-cert",
        real.tls.certFile,
        "--tls-key",
        real.tls.keyFile,
      );
      write("token", await token());
      for (const flags of [
        ["--ca-cert", other.caFile],
        ["--ca-cert", real.caFile, "--server-name", "other.test"],
      ]) {
        const agent = startAgent(plane.xds, web, [...(await envoyFlag()), "--token-file", `${dir}/token`, ...flags]);
        expect((await agent.logged("cannot report")).reason).toMatch(/certificate|altnames/);
        await until(async () => /: [1-9]/.test(await agent.admin("/stats?filter=ads_cluster.ssl.fail_verify")));
      }
      expect(plane.log()).not.toContain("proxy connected");
    });
  });

  test.runIf(isRoot)("becomes --proxy-uid, with files that only root can read", async () => {
    const { caFile, tls } = await serverCertificates();
    const secured = await mesh("--tls-cert", tls.certFile, "--tls-key", tls.keyFile);
    secured.write("token", await secured.token("--valid-for 6s"));
    // The checkout may be in root's home.
    const open = project();
    chmodSync(open.dir, 0o755);
    await open.run("cp", ENVOY, "envoy");
    const files = ["--envoy", `${open.dir}/envoy`, "--ca-cert", caFile, "--token-file", `${secured.dir}/token`];
    const agent = startAgent(secured.plane.xds, secured.web, [...files, "--proxy-uid", "5678"]);
    await agent.ready();
    for (const pid of [agent.child.pid, ...agent.envoyPids()])
      expect(readFileSync(`/proc/${pid}/status`, "utf8")).toMatch(/Uid:(\t5678){4}\nGid:(\t5678){4}\n.*\nGroups:\s*\n/);
    expect(statSync(agent.workdir()).uid).toBe(5678);
    await agent.logged("in the file has expired");
    await secured.expectChangeToArrive("later");
    agent.child.kill("SIGTERM");
    expect(await agent.exited).toEqual([0, null]);
    expect(existsSync(agent.workdir())).toBe(false);
  });
});

describeWithNamespaces("an agent whose control plane's machine has vanished", () => {
  test.for(["plaintext", "TLS"])("exits without waiting for the kernel to give up connecting, in %s", async (mode) => {
    const { hub } = await startNetwork();
    await hub.sh("nft 'table inet test { chain in { type filter hook input priority 0; tcp dport 5678 drop; }; }'");
    const flags = ["--proxy", "default.web", "--xds", "127.0.0.1:5678", "--envoy", hub.envoyPath];
    if (mode === "TLS") flags.push("--ca-cert", (await serverCertificates()).caFile);
    const agent = hub.daemon([...MESHLOOM, "agent", ...flags]);
    await until(() => agent.log().includes("the server does not answer"));
    agent.kill();
    await until(() => agent.child.exitCode === 0, 20_000);
  });
});
