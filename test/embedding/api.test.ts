import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createApi, type ApiOptions } from "../../pkg/api/index.ts";
import type { ControlPlaneOptions } from "../../pkg/control-plane/index.ts";
import { startPlane } from "../support/plane.ts";
import { caller, endpoint, toPolicy } from "../support/resources.ts";

const MESH = [endpoint("orders-1", "orders", "http", 8080), caller("web", { 20001: "orders" })];
const TIMEOUT = JSON.stringify(toPolicy("MeshTimeout", "slow", { connectionTimeout: "7s" }));

/** Its requests are handed to the API, and go nowhere. */
async function mounted(options: ApiOptions = {}, planeOptions: ControlPlaneOptions = {}) {
  const started = await startPlane(MESH, planeOptions);
  const { fetch: answer } = createApi(started.plane, { basePath: "/admin/mesh", ...options });
  const call = (path: string, init?: RequestInit) => answer(new Request(new URL(path, "http://localhost:81"), init));
  /** The statuses of a read and of a write. */
  const tried = async (headers: Record<string, string> = {}) => [
    (await call("/admin/mesh/dataplanes", { headers })).status,
    (await call("/admin/mesh/_apply", { method: "POST", body: TIMEOUT, headers })).status,
  ];
  const bearer = async (holder: Parameters<typeof started.plane.issueToken>[0]) => ({
    authorization: `Bearer ${await started.plane.issueToken(holder)}`,
  });
  return { ...started, call, tried, bearer };
}

test.for(["/admin/mesh", "/admin/mesh/"])("under %s, every route and link has that path", async (basePath) => {
  const { call, plane } = await mounted({ basePath });
  const json = async (path: string): Promise<any> => (await call(path)).json();
  for (const path of ["/admin/mesh", "/admin/mesh/"]) expect((await json(path)).gui).toBe("/admin/mesh/gui");
  const { next } = await json("/admin/mesh/meshes/default/dataplanes?size=1");
  expect(await json(next)).toMatchObject({ items: [{ name: "web" }], next: null });
  expect(await json("/admin/mesh/_proxies/default.web/explain")).toEqual(await plane.explain("default.web"));
  expect(await (await call("/admin/mesh/metrics")).text()).toContain("\nmeshloom_revision 1\n");
  expect((await json("/admin/mesh/gui/data")).services.map(({ name }) => name)).toContain("orders");
  for (const path of ["/", "/healthz", "/admin", "/dataplanes", "/admin/meshes", "/admin/mesh/../gui"])
    expect(await json(path)).toMatchObject({ status: 404, detail: expect.stringContaining("there is no route") });
});

test("by default, only localhost needs no token", async () => {
  const { tried, bearer, plane } = await mounted();
  expect(await tried({ host: "mesh.example" })).toEqual([401, 401]);
  expect(await tried({ "x-forwarded-for": "192.0.2.1" })).toEqual([401, 401]);
  expect(await tried({ host: "mesh.example", ...(await bearer({ proxy: "default.web" })) })).toEqual([403, 403]);
  expect(await tried({ host: "mesh.example", authorization: "Bearer guess" })).toEqual([401, 401]);
  expect(plane.resources("MeshTimeout")).toEqual([]);
  expect(await tried({ host: "mesh.example", ...(await bearer({ operator: "ana" })) })).toEqual([200, 200]);
  expect(plane.resources("MeshTimeout")).toHaveLength(1);
  expect(await tried()).toEqual([200, 200]);
});

test.for<[string, ApiOptions, ControlPlaneOptions]>([
  ["the API asks for them", { requireTokens: true }, {}],
  ["the control plane does", {}, { requireTokens: true }],
  ["the control plane has its own check of proxies", {}, { xds: { authenticate: () => ({ refused: "no" }) } }],
])("reading takes a token too when %s", async ([, options, planeOptions]) => {
  const { tried, bearer, call } = await mounted(options, planeOptions);
  expect(await tried()).toEqual([401, 401]);
  expect(await tried(await bearer({ operator: "ana" }))).toEqual([200, 200]);
  expect([(await call("/admin/mesh/gui")).status, (await call("/admin/mesh/readyz")).status]).toEqual([401, 200]);
});

test("authorize decides in place of tokens, and whatever goes wrong with it keeps the caller out", async () => {
  const authorize = async ({ headers }: Request) => JSON.parse(headers.get("x-role") ?? "hunter2");
  const { tried, call, logs } = await mounted({ authorize }, { requireTokens: true });
  const as = (role: unknown, more = {}) => tried({ "x-role": JSON.stringify(role), host: "mesh.example", ...more });
  expect(await as("write")).toEqual([200, 200]);
  expect(await as("read")).toEqual([200, 403]);
  expect(await as(false)).toEqual([403, 403]);
  expect(await as(true)).toEqual([500, 500]);
  expect(logs.at(-1)!.err.message).toContain('return "read", "write" or false');
  expect(await tried()).toEqual([500, 500]);
  expect(await (await call("/admin/mesh")).text()).not.toContain("hunter2");

  // A browser sends the host's cookies with another site's requests too.
  expect(await as("write", { origin: "https://other.example", "sec-fetch-site": "cross-site" })).toEqual([403, 403]);
  expect(await as("write", { origin: "https://mesh.example" })).toEqual([200, 200]);
  expect(await as("write", { origin: "https://front.example", "sec-fetch-site": "same-origin" })).toEqual([200, 200]);
});

test("once the control plane is closed, it is not ready and takes no write", async () => {
  const { plane, tried, call } = await mounted({ authorize: () => "write" });
  await plane.close();
  expect(await tried()).toEqual([200, 503]);
  for (const path of ["readyz", "_proxies/default.web/explain"])
    expect((await call(`/admin/mesh/${path}`)).status).toBe(503);
});

test("wrong options are refused with the fix", async () => {
  const { plane } = await startPlane();
  for (const basePath of ["mesh", "/a//b", "/a/..", "/:tenant", "/a?b", "http://localhost/mesh"])
    expect(() => createApi(plane, { basePath })).toThrow('such as "/mesh"');
  expect(() => createApi(Promise.resolve(plane) as never)).toThrow("await createControlPlane()");
  expect(() => createApi(plane, { authorize: "write" as never })).toThrow("give a function");
  expect(() => createApi(plane, { authorize: () => "read", requireTokens: true })).toThrow("remove it");
});

// It comes last, since the process does not forget that it was reached.
test("once a connection has come other than over loopback, a Host of localhost proves nothing", async () => {
  const { tried, bearer } = await mounted();
  const path = join(await mkdtemp(join(tmpdir(), "api-")), "socket");
  const server = createServer((socket) => socket.end()).listen(path);
  onTestFinished(() => rm(dirname(path), { recursive: true }));
  expect(await tried()).toEqual([200, 200]);
  await once(connect(path).resume(), "close");
  server.close();
  expect(await tried()).toEqual([401, 401]);
  expect(await tried(await bearer({ operator: "ana" }))).toEqual([200, 200]);
});
