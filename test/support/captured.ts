// A mesh whose workloads are hosts of `namespaces.ts`, each with the capture rules and an agent, as a user would set up.
import http from "node:http";
import { expect, onTestFinished } from "vitest";
import type { ControlPlaneOptions } from "../../pkg/control-plane/index.ts";
import { NAME_TABLE_LISTENER } from "../../pkg/model/name-table.ts";
import { MESHLOOM, startNetwork, type Host } from "./namespaces.ts";
import { startPlane } from "./plane.ts";
import { until } from "./wait.ts";

export const REDIRECTS = { redirectPortInbound: 15_006, redirectPortOutbound: 15_001 };
const ADMIN_PORT = 9901;

/** The Dataplane of a host, whose service has the host's name. */
export function capturedDataplane(host: Host, { transparentProxying = {}, ...networking }: any = {}, labels = {}) {
  return {
    type: "Dataplane",
    name: host.name,
    labels: { "kuma.io/service": host.name, app: host.name, ...labels },
    networking: { address: host.address, transparentProxying: { ...REDIRECTS, ...transparentProxying }, ...networking },
  };
}

/** Answers with its name, unless given a handler. `requests` lists what it was asked. */
export async function httpApp(host: Host, port: number, address?: string, handler?: http.RequestListener) {
  const requests: http.IncomingMessage[] = [];
  const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
    requests.push(request);
    if (handler) handler(request, response);
    else response.end(host.name);
  });
  await host.listen(server, port, address);
  return requests;
}

/** The body of a request with the status 200, or else the status, or "closed". */
export async function httpCall(from: Host, port: number, to: string, options: http.RequestOptions = {}) {
  const socket = await from.connect(port, to).catch(() => undefined);
  return new Promise<string | number>((resolve) => {
    if (!socket || socket.destroyed) return resolve("closed");
    const request = http.request({ host: to, port, createConnection: () => socket, ...options }, (response) => {
      let body = "";
      response.on("data", (chunk) => (body += chunk));
      response.on("end", () => resolve(response.statusCode === 200 ? body : response.statusCode!));
    });
    request.on("error", () => resolve("closed")).end();
  }).finally(() => socket?.destroy());
}

/** The test fails if any Envoy rejects anything. */
export async function startCapturedMesh(resources: object[], options: ControlPlaneOptions = {}) {
  const [network, mesh] = await Promise.all([startNetwork(), startPlane(resources, options)]);
  const xds = await network.expose(mesh.xds);
  onTestFinished(() => expect(mesh.logs.filter(({ message }) => message.includes("rejected"))).toEqual([]));

  /** Starts an agent, with a Dataplane to register or the id of one that exists, and returns once it is ready. */
  async function startAgent(host: Host, dataplane: object | string, flags: string[] = []) {
    host.write("dataplane.json", JSON.stringify(dataplane));
    const proxy = typeof dataplane === "string" ? `--proxy ${dataplane}` : "--dataplane dataplane.json";
    const usual = `${proxy} --xds ${xds} --envoy ${host.envoyPath} --proxy-uid 5678 --concurrency 1 --drain-time 0 --admin 127.0.0.1:${ADMIN_PORT}`;
    const agent = host.daemon([...MESHLOOM, "agent", ...usual.split(" "), ...flags]);
    await Promise.race([until(() => agent.log().includes("the proxy is ready"), 60_000), agent.ended]);
    expect(agent.child.exitCode, agent.log()).toBeNull();
    onTestFinished(() => expect(agent.log()).not.toMatch(/deprecated|rejected/i));
    const admin = async (path: string) => String(await httpCall(host, ADMIN_PORT, "127.0.0.1", { path }));
    /** The sum of the statistics whose names match. */
    async function stat(filter: string) {
      const lines = (await admin(`/stats?filter=${encodeURIComponent(filter)}`)).matchAll(/: (\d+)$/gm);
      return [...lines].reduce((sum, [, value]) => sum + Number(value), 0);
    }
    /** When each listener that takes traffic was last changed. */
    async function listenerTimes(): Promise<Record<string, string>> {
      const { configs } = JSON.parse(await admin("/config_dump?resource=dynamic_listeners"));
      const served = configs.filter(({ name, active_state }) => active_state && !name.startsWith(NAME_TABLE_LISTENER));
      return Object.fromEntries(served.map(({ name, active_state }) => [name, active_state.last_updated]));
    }
    return { ...agent, admin, stat, listenerTimes };
  }

  return {
    ...mesh,
    ...network,
    xds,
    startAgent,
    /** Installs the rules on a host, and starts its agent. */
    async join(host: Host, dataplane: object | string = capturedDataplane(host), flags: string[] = []) {
      expect(await host.meshloom("transparent-proxy", "install")).toMatchObject({ status: 0 });
      return startAgent(host, dataplane, flags);
    },
    /** A service's virtual IP. */
    addressOf: (service: any) => mesh.plane.mesh().addresses(service)[0]!,
  };
}
