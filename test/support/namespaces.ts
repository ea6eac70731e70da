// Hosts for tests of capture: each has network, mount and process namespaces of its own, and a bridge joins them.
// Nothing here touches the machine's own interfaces, firewall or resolver. The namespaces have no names, so they
// vanish with the test's process even if that is killed.
import { spawn, spawnSync, type SpawnOptions } from "node:child_process";
import type dgram from "node:dgram";
import { once } from "node:events";
import { chmodSync, readFileSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { describe, onTestFailed, onTestFinished } from "vitest";
import { requiredHostAndPort } from "../../pkg/envoy/bootstrap.ts";
import { announceSkip } from "./announce-skip.ts";
import { ENVOY } from "./envoy.ts";
import { folderWith, type AtEnd } from "./folder.ts";
import { ROOT } from "./project.ts";

export const MESHLOOM = [process.execPath, join(ROOT, "dist/cli/main.js")];
const NOISE = /^.*(work-in-progress|no configured limit).*\n/gm;
const UNSHARE = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];

function whyNoNamespaces() {
  const probe = "ip link add probe type veth && nft add table inet probe && command -v nsenter curl";
  const { status, stderr, error } = spawnSync("unshare", [...UNSHARE, "sh", "-ec", probe], { encoding: "utf8" });
  if (status === 0) return undefined;
  const reason = `They need root on Linux, with util-linux, iproute2, nftables and curl: ${error?.message ?? stderr.trim()}`;
  announceSkip("the tests that capture traffic in network namespaces", reason);
  return reason;
}

/** For tests that need namespaces, and most often real Envoy in them. */
export const describeWithNamespaces = describe.skipIf(whyNoNamespaces() !== undefined || ENVOY === "");

/** The process that `unshare` or `nsenter` forked. Neither passes signals on. */
export const forkedBy = (pid?: number) => Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"));

async function startNamespace(name: string, resolvConf: string, atEnd: AtEnd) {
  const { dir, write } = folderWith({ "resolv.conf": resolvConf, envoy: "" }, atEnd);
  chmodSync(dir, 0o777);
  // Envoy is mounted in the folder, where a proxy that has given up root can reach it.
  const setUp = 'mount --bind resolv.conf /etc/resolv.conf; mount --bind "$0" envoy; ip link set lo up; exec "$@"';
  const init = [process.execPath, join(import.meta.dirname, "namespace-init.mjs")];
  const holder = spawn("unshare", [...UNSHARE, "sh", "-ec", setUp, ENVOY, ...init], {
    cwd: dir,
    stdio: ["ignore", "ignore", "inherit", "ipc"],
  });
  const exited = once(holder, "exit");
  async function close() {
    if (holder.connected) holder.disconnect();
    await exited;
  }
  atEnd(close);
  await Promise.race([once(holder, "message"), exited]);
  const pid = forkedBy(holder.pid);

  const waiting = new Map<number, (error: object | undefined, handle: any) => void>();
  holder.on("message", ({ id, error }: any, handle) => waiting.get(id)?.(error, handle));
  const open = <T>(request: object) =>
    new Promise<T>((resolve, reject) => {
      const id = waiting.size + 1;
      waiting.set(id, (error, handle) => (error ? reject(Object.assign(new Error(), error)) : resolve(handle)));
      holder.send({ id, ...request });
    });

  /** Starts a program, in the host's folder. It ends with the test. */
  function start(command: readonly string[], options: SpawnOptions = {}) {
    const enter = ["--target", String(pid), "--net", "--mount", "--pid", "--wd", "--"];
    const child = spawn("nsenter", [...enter, ...command], options);
    const output = { stdout: "", stderr: "" };
    for (const stream of ["stdout", "stderr"] as const)
      child[stream]?.setEncoding("utf8").on("data", (text) => (output[stream] += text));
    const ended = once(child, "close").then(([status]) => ({ status: status as number | null, ...output }));
    const kill = (signal: NodeJS.Signals = "SIGTERM") => process.kill(forkedBy(child.pid), signal);
    return { child, ended, kill, log: () => output.stdout + output.stderr };
  }

  /** Runs a program to its end, and gives its status and output. */
  const run = (...command: string[]) => start(command).ended;

  /** Runs a shell script, and gives its output. Throws if it fails. */
  async function sh(script: string) {
    const { status, stdout, stderr } = await run("sh", "-ec", script);
    if (status !== 0) throw new Error(`${name}: \`${script}\` ended with ${status}: ${stderr}`);
    return stdout;
  }

  return {
    name,
    pid,
    /** A folder that every user may write to. Programs start in it. */
    dir,
    write,
    /** Where any user can run Envoy from. */
    envoyPath: join(dir, "envoy"),
    close,
    start,
    run,
    sh,
    meshloom: (...args: string[]) => run(...MESHLOOM, ...args),
    /** Like `start`, for a program whose output is shown if the test fails. */
    daemon(command: readonly string[], options?: SpawnOptions) {
      const started = start(command, options);
      onTestFailed(() => console.error(`${name} said:\n${started.log().replaceAll(NOISE, "").slice(-4000)}`));
      return started;
    },
    /** Has a server of the test's process take the connections to a port of this host, by default on every address. */
    async listen<Server extends net.Server>(server: Server, port: number, host = "::") {
      const listening = await open<net.Server>({ listen: { port, host } });
      const sockets = new Set<net.Socket>();
      server.on("connection", (socket) => sockets.add(socket.on("error", () => {})));
      await once(server.listen(listening), "listening");
      atEnd(() => {
        server.close();
        for (const socket of sockets) socket.destroy();
      });
      return server;
    },
    /** A connection that this host's root user made. A name is resolved on this host. */
    async connect(port: number, host: string, options: Partial<net.TcpNetConnectOpts> = {}) {
      const socket = await open<net.Socket>({ connect: { port, host, timeout: 10_000, ...options } });
      atEnd(() => void socket.destroy());
      return socket.on("error", () => {});
    },
    /** A UDP socket that this host's root user bound. */
    async bind(port = 0, address = "0.0.0.0") {
      const socket = await open<dgram.Socket>({ bind: { port, address } });
      atEnd(() => void socket[Symbol.asyncDispose]());
      return socket;
    },
  };
}

export type Host = Awaited<ReturnType<typeof startNamespace>> & { address: string; address6: string };

/**
 * A network of the test's own, in the address ranges that are set aside for documentation. Its `hub` is a host like
 * the others, and holds the bridge. No host has a default route.
 *
 * @example
 * const network = await startNetwork();
 * const web = await network.addHost("web");
 * const xds = await network.expose(plane.xdsAddress);
 * await web.meshloom("transparent-proxy", "install");
 */
export async function startNetwork(atEnd: AtEnd = onTestFinished) {
  let hosts = 0;
  async function startHost(name: string, resolvConf = "nameserver 192.0.2.1\n"): Promise<Host> {
    const number = ++hosts;
    const addresses = { address: `192.0.2.${number}`, address6: `2001:db8::${number}` };
    return { ...(await startNamespace(name, resolvConf, atEnd)), ...addresses };
  }
  const configure = ({ sh, address, address6 }: Host) =>
    sh(`ip address add ${address}/24 dev eth0; ip address add ${address6}/64 dev eth0 nodad; ip link set eth0 up`);
  const hub = await startHost("hub");
  await hub.sh("ip link add eth0 type bridge mcast_snooping 0");
  await configure(hub);
  return {
    hub,
    /** By default its resolver is the hub, on which nothing answers unless the test sees to it. */
    async addHost(name: string, { resolvConf }: { resolvConf?: string } = {}) {
      const host = await startHost(name, resolvConf);
      // A host's process ids are its own, so the hub's end is made from outside its process namespace.
      const link = `to${host.address.split(".")[3]}`;
      const add = `link add ${link} up master eth0 type veth peer name eth0 netns ${host.pid}`.split(" ");
      const { status, stderr } = spawnSync("nsenter", ["--target", String(hub.pid), "--net", "ip", ...add]);
      if (status !== 0) throw new Error(`cannot join ${name} to the bridge: ${String(stderr)}`);
      await configure(host);
      return host;
    },
    /** Makes a loopback server of the test's process, such as a control plane, reachable at the address returned. */
    async expose(address: string) {
      const target = requiredHostAndPort(address);
      const relay = net.createServer({ noDelay: true }, (caller) => {
        const server = net.connect({ ...target, noDelay: true }).on("error", () => {});
        caller.pipe(server).pipe(caller);
        caller.on("close", () => server.destroy());
        server.on("close", () => caller.end());
      });
      await hub.listen(relay, target.port);
      return `${hub.address}:${target.port}`;
    },
  };
}

export type Network = Awaited<ReturnType<typeof startNetwork>>;
