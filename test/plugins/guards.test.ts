// A guard that cannot work on a port closes it, with no check of its author's.
import { expect, test } from "vitest";
import { addHttpFilter, definePolicy, httpManagers, tcpProxies, typed, z } from "../../pkg/policy/index.ts";
import { testMesh } from "../../pkg/testing/index.ts";
import { describeWithEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, policy, toPolicy } from "../support/resources.ts";

const DENY_REQUESTS = { name: "deny", typedConfig: typed("envoy.extensions.filters.http.rbac.v3.RBAC", { rules: {} }) };
const DENY_CONNECTIONS = {
  name: "deny",
  typedConfig: typed("envoy.extensions.filters.network.rbac.v3.RBAC", { statPrefix: "deny", rules: {} }),
};

const denyRequests = (listener) => addHttpFilter(listener, DENY_REQUESTS);
const denyConnections = (listener) => void listener.filterChains?.[0].filters.unshift(DENY_CONNECTIONS);
const refuseAll = (host) => void host.routes.unshift({ match: { prefix: "/" }, directResponse: { status: 403 } });

const bouncer = (sides: object, guardsTraffic = true) =>
  definePolicy({ kind: "Bouncer", conf: z.object({}), guardsTraffic, ...sides });

const ON_INBOUNDS = policy("Bouncer", "door", { rules: [{ default: {} }] });

function club(inbounds: Record<string, [port: number, servicePort: number]>) {
  const inbound = Object.entries(inbounds).map(([protocol, [port, servicePort]]) => ({
    name: protocol,
    protocol,
    port,
    servicePort,
  }));
  return { type: "Dataplane", name: "club", networking: { address: HOST, inbound } };
}

const CLUB = club({ http: [8001, 9001], tcp: [8002, 9002], udp: [8003, 9003] });

async function openPorts(plugin: ReturnType<typeof bouncer>, resources: object[]) {
  const { render, diagnostics } = await testMesh([plugin], resources);
  const ports = (await render("default.club")).listeners.map(({ address }) => address?.socketAddress?.portValue ?? 0);
  return { ports: ports.toSorted((a, b) => a - b), errors: diagnostics.filter(({ severity }) => severity === "error") };
}

test.for<[string, object, number[]]>([
  ["adds an HTTP filter", { listener: denyRequests }, [8001]],
  ["edits the HTTP managers", { listener: (l) => httpManagers(l).forEach((m) => (m.maxRequestHeadersKb = 1)) }, [8001]],
  ["has only a virtual host hook", { virtualHost: refuseAll }, [8001]],
  ["has only a route hook", { route: (route) => void (route.match.prefix = "/public") }, [8001]],
  [
    "adds an HTTP filter and a network filter",
    { listener: (l) => [denyRequests, denyConnections].forEach((add) => add(l)) },
    [8001],
  ],
  [
    "has a network filter for TCP",
    { listener: (l) => (tcpProxies(l).length > 0 ? denyConnections(l) : denyRequests(l)) },
    [8001, 8002],
  ],
  [
    "passes over other protocols on purpose",
    { listener: (l, { inbound }) => (inbound.protocol === "http" ? denyRequests(l) : undefined) },
    [8001, 8002, 8003],
  ],
])("a guard that %s", async ([, inbound, open]) => {
  const { ports, errors } = await openPorts(bouncer({ inbound }), [CLUB, ON_INBOUNDS]);
  expect(ports).toEqual(open);
  expect(errors).toHaveLength(3 - open.length);
  for (const error of errors) {
    expect(error).toMatchObject({ code: "plugin-failed", resource: "Bouncer/default/door" });
    expect(error.message).toMatch(/works only on HTTP requests, and this port's protocol is (tcp|udp)/);
  }
});

test("a guard's finish hook is held to the same, and a plugin that guards nothing is not", async () => {
  const finish = ({ type, value }) => (type === "listener" ? denyRequests(value) : undefined);
  const everywhere = policy("Bouncer", "door", { default: {} });
  expect((await openPorts(bouncer({ proxy: { finish } }), [CLUB, everywhere])).ports).toEqual([8001]);

  const harmless = bouncer({ inbound: { listener: denyRequests } }, false);
  expect(await openPorts(harmless, [CLUB, ON_INBOUNDS])).toEqual({ ports: [8001, 8002, 8003], errors: [] });
});

test.for([{ listener: denyRequests }, { virtualHost: refuseAll }])(
  "an outbound that a guard cannot work on gets a warning",
  async (outbound) => {
    const { diagnostics } = await testMesh(
      [bouncer({ outbound })],
      [
        endpoint("bar-1", "bar", "http", 80),
        endpoint("cellar-1", "cellar", "tcp", 81),
        caller("guest", { 7001: "bar", 7002: "cellar" }),
        toPolicy("Bouncer", "exit", {}),
      ],
    );
    expect(diagnostics).toMatchObject([
      { code: "no-effect", message: expect.stringMatching(/does not guard the listener ".*:7002"/) },
    ]);
  },
);

describeWithEnvoy("through Envoy", () => {
  test("an HTTP guard that arrives shuts the TCP port to the same workload", async () => {
    const [app, front, side] = [await httpBackend("inside"), nextPort(), nextPort()];
    const { proxy, plane } = await startMesh("delta", [club({ http: [front, app.port], tcp: [side, app.port] })], {
      plugins: [bouncer({ inbound: { listener: denyRequests } })],
    });
    await proxy("club");
    expect((await get(side)).body).toBe("inside");

    await plane.acknowledged((await plane.apply([ON_INBOUNDS])).revision);
    await expect.poll(async () => (await get(front)).status).toBe(403);
    await expect.poll(() => get(side).catch(({ code }) => code)).toBe("ECONNREFUSED");
    expect(plane.diagnostics()).toMatchObject([{ severity: "error", resource: "Bouncer/default/door" }]);
  });
});
