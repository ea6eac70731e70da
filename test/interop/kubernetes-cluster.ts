// A real kube-apiserver and etcd on loopback or on a host of the test's network, and an administrator's client for them.
import { spawn, type ChildProcess } from "node:child_process";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import https from "node:https";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import tls from "node:tls";
import { onTestFinished } from "vitest";
import type { Host } from "../support/namespaces.ts";
import { until } from "../support/wait.ts";
import { condaPrograms } from "./conda.ts";

export const KUBERNETES = condaPrograms("kubernetes", ["kubernetes-server", "etcd"], ["kube-apiserver", "etcd"]);

async function listening(server: net.Server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as net.AddressInfo).port;
}

async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => net.createServer());
  const ports = await Promise.all(servers.map(listening));
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

/** Makes its connections from that host. */
export function agentOn(host: Host, options: https.AgentOptions) {
  return Object.assign(new https.Agent(options), {
    createConnection(to: any, done: (error: unknown, socket?: net.Socket) => void) {
      host.connect(to.port, to.host).then((socket) => done(null, tls.connect({ ...to, socket })), done);
    },
  });
}

async function stop(child: ChildProcess) {
  if (child.exitCode === null && child.signalCode === null && child.kill("SIGKILL")) await once(child, "exit");
}

export const SERVICE_RANGE = "198.51.100.0/24";

/** On a host, it expects the rest of a cluster there: see node/node.ts. */
export async function startCluster(host?: Host) {
  const address = host?.address ?? "127.0.0.1";
  await KUBERNETES.install();
  const dir = mkdtempSync(join(tmpdir(), "meshloom-cluster-"));
  const [port, etcdPort, peerPort] = await freePorts(3);
  const [adminToken, key, ca] = [randomUUID(), join(dir, "accounts.key"), join(dir, "apiserver.crt")];
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  writeFileSync(key, privateKey.export({ type: "pkcs1", format: "pem" }));
  writeFileSync(join(dir, "tokens.csv"), `${adminToken},admin,admin,system:masters\n`);

  let output = "";
  function launch(name: string, flags: Record<string, unknown>) {
    const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${String(value)}`);
    const enter = host ? ["nsenter", `--target=${host.pid}`, "--net"] : [];
    const [program, ...rest] = [...enter, KUBERNETES.path(name), ...args];
    const child = spawn(program, rest, { stdio: ["ignore", "ignore", "pipe"] });
    child.stderr.on("data", (chunk) => (output = (output + String(chunk)).slice(-3000)));
    return child;
  }
  const [etcdUrl, peerUrl] = [`http://127.0.0.1:${etcdPort}`, `http://127.0.0.1:${peerPort}`];
  const etcd = launch("etcd", {
    "data-dir": join(dir, "etcd"),
    "listen-client-urls": etcdUrl,
    "advertise-client-urls": etcdUrl,
    "listen-peer-urls": peerUrl,
    "initial-advertise-peer-urls": peerUrl,
    "initial-cluster": `default=${peerUrl}`,
  });

  const agent = host ? agentOn(host, { keepAlive: true }) : new https.Agent({ keepAlive: true });
  async function send(method: string, path: string, body?: unknown, type = "application/json", accept = "*/*") {
    const headers = { authorization: `Bearer ${adminToken}`, "content-type": type, accept };
    const request = https.request({ host: address, port, method, path, headers, agent, ca: readFileSync(ca) });
    const [response] = await once(request.end(JSON.stringify(body)), "response");
    const answer = await text(response);
    if (response.statusCode >= 300) throw new Error(`${method} ${path}: ${response.statusCode} ${answer}`);
    return answer;
  }
  const call = async (...args: Parameters<typeof send>) => JSON.parse(await send(...args));

  let apiServer: ChildProcess;
  async function startApiServer() {
    apiServer = launch("kube-apiserver", {
      "etcd-servers": etcdUrl,
      "cert-dir": dir,
      "secure-port": port,
      "bind-address": address,
      "advertise-address": address,
      "service-cluster-ip-range": SERVICE_RANGE,
      "token-auth-file": join(dir, "tokens.csv"),
      "authorization-mode": "RBAC",
      "service-account-issuer": "meshloom-test",
      "service-account-key-file": key,
      "service-account-signing-key-file": key,
      ...(!host && { "endpoint-reconciler-type": "none", "disable-admission-plugins": "ServiceAccount" }),
    });
    await until(() => send("GET", "/readyz"), 90_000).catch((error) => {
      throw new Error(`the API server did not become ready:\n${output}`, { cause: error });
    });
  }

  async function close() {
    agent.destroy();
    await Promise.all([stop(apiServer), stop(etcd)]);
    rmSync(dir, { recursive: true, force: true });
  }
  await startApiServer().catch(async (error) => {
    await close();
    throw error;
  });

  /** By the server's own discovery, so that a wrong plural or scope of ours shows. */
  async function pathOf({ apiVersion, kind, metadata: { name, namespace } }: any) {
    const base = `/${apiVersion === "v1" ? "api" : "apis"}/${apiVersion}`;
    const found = await until(
      async () => (await call("GET", base)).resources.find((each: any) => each.kind === kind) ?? false,
    );
    return `${base}${found.namespaced ? `/namespaces/${namespace}` : ""}/${found.name}/${name}`;
  }

  function writeKubeconfig(serverPort: number, token: string, namespace?: string) {
    const kubeconfig = join(dir, `kubeconfig-${randomUUID()}`);
    const content = {
      clusters: [
        { name: "test", cluster: { server: `https://${address}:${serverPort}`, "certificate-authority": ca } },
      ],
      users: [{ name: "test", user: { token } }],
      contexts: [{ name: "test", context: { cluster: "test", user: "test", namespace } }],
      "current-context": "test",
    };
    writeFileSync(kubeconfig, JSON.stringify(content));
    return kubeconfig;
  }

  return {
    adminKubeconfig: writeKubeconfig(port, adminToken),
    caFile: ca,
    call,
    close,
    startApiServer,
    stopApiServer: () => stop(apiServer),
    /** Server-side, as `kubectl apply --server-side` does it. */
    async apply(...objects: object[]) {
      for (const object of objects) {
        const path = `${await pathOf(object)}?fieldManager=test&force=true&fieldValidation=Strict`;
        await call("PATCH", path, object, "application/apply-patch+yaml");
      }
    },
    get: async (object: object) => call("GET", await pathOf(object)),
    /** What `kubectl get` shows. */
    table: (path: string) => call("GET", path, undefined, undefined, "application/json;as=Table;g=meta.k8s.io;v=v1"),
    async remove(...objects: object[]) {
      for (const object of objects) await call("DELETE", await pathOf(object));
    },
    setStatus: async (object: object, status: object) =>
      call("PATCH", `${await pathOf(object)}/status`, { status }, "application/merge-patch+json"),

    /** A kubeconfig with a service account's token. It leads through a relay, which the test can cut. */
    async access(namespace: string, account: string) {
      const sockets = new Set<net.Socket>();
      let isCut = false;
      const relay = net.createServer((client) => {
        if (isCut) return void client.destroy();
        const server = net.connect(port, "127.0.0.1");
        for (const [from, to] of [
          [client, server],
          [server, client],
        ]) {
          sockets.add(from);
          from.on("error", () => {}).on("close", () => to.destroy());
          from.setNoDelay().pipe(to);
        }
      });
      function cut() {
        isCut = true;
        for (const socket of sockets) socket.destroy();
      }
      onTestFinished(() => {
        cut();
        relay.close();
      });
      const { status } = await call("POST", `/api/v1/namespaces/${namespace}/serviceaccounts/${account}/token`, {
        spec: {},
      });
      const kubeconfig = writeKubeconfig(await listening(relay), status.token, namespace);
      return { kubeconfig, cut, mend: () => void (isCut = false) };
    },
  };
}

export type Cluster = Awaited<ReturnType<typeof startCluster>>;
