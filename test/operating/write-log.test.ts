// Every write is logged with who made it, and what changed.
import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { createApi } from "../../pkg/api/index.ts";
import { openTokens } from "../../pkg/control-plane/internals.ts";
import { folderStore } from "../../pkg/sources/stores/folder.ts";
import { startApi } from "../support/api.ts";
import { folderWith } from "../support/folder.ts";
import { recordingLogger } from "../support/plane.ts";
import { instance, registering } from "../support/registering.ts";
import { endpoint, toPolicy } from "../support/resources.ts";
import { ALLOW_ALL, mtlsMesh, secret } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const PROGRAM = "the program that embeds Meshloom";
const slow = (idleTimeout = "9s") => toPolicy("MeshTimeout", "slow", { idleTimeout });

async function startLogged(options: Parameters<typeof startApi>[0] = {}) {
  const logger = recordingLogger();
  const started = await startApi({ logger, ...options });
  const lines = () => logger.lines.filter(({ message }) => /^(resources? |more resources |token )/.test(message));
  const summary = () =>
    lines()
      .slice(1)
      .map(({ message, resource, by }) => [message, resource, by].filter(Boolean).join(", "));
  return { ...started, logger, lines, summary };
}

test("a write through the API names the operator, the revision and the fields", async () => {
  const { call, plane, lines } = await startLogged({ access: { requireTokens: true } });
  const headers = { authorization: `Bearer ${await plane.issueToken({ operator: "ann" })}` };
  const path = "/meshes/default/meshtimeouts/slow";
  for (const body of [slow(), slow(), { ...slow("7s"), labels: { team: "a" } }, slow("soon")])
    await call(`PUT ${path}`, { headers, body });
  await call(`DELETE ${path}`, { headers });
  const common = { level: "info", by: "the operator ann", resource: "MeshTimeout/default/slow" };
  expect(lines().slice(2)).toEqual([
    { ...common, message: "resource created", revision: 1 },
    { ...common, message: "resource updated", revision: 2, fields: ["labels", "spec.to[0].default.idleTimeout"] },
    { ...common, message: "resource deleted", revision: 3 },
  ]);
});

test("a stored change is logged even if it has no effect", async () => {
  const { call, lines } = await startLogged();
  const dataplane = endpoint("api-1", "api", "http", 80);
  for (const body of [dataplane, { ...dataplane, probes: { port: 9000 } }]) await call("POST /_apply", { body });
  expect(lines().at(-1)).toMatchObject({ message: "resource updated", revision: 1, fields: ["probes"] });
});

test("each other writer is named, and what the control plane writes for itself is left out", async () => {
  const { call, plane, summary } = await startLogged();
  await call("POST /_apply", { body: mtlsMesh() });
  const request = new Request("http://mesh.test/_apply", { method: "POST", body: JSON.stringify(ALLOW_ALL) });
  await createApi(plane, { authorize: () => "write" }).fetch(request);
  await registering(plane.xdsAddress!, instance("api-1", "api", 81, 82)).follow();
  await plane.apply([slow()], { owner: "sync" });
  await plane.delete([slow()]);
  await plane.apply([{ ...ALLOW_ALL, name: "broken", spec: { from: 7 } }]);
  expect(summary()).toEqual([
    "resource created, Mesh/default/default, a local caller of the HTTP API",
    "resource created, MeshTrafficPermission/default/all, a caller whom the host's authorize let in",
    'resource created, MeshTimeout/default/slow, the owner "sync"',
    `resource deleted, MeshTimeout/default/slow, ${PROGRAM}`,
    `resource created, MeshTrafficPermission/default/broken, ${PROGRAM}`,
  ]);
});

test("the first load is one line, and a reload names its file", async () => {
  const { dir, path, write } = folderWith({
    "slow.json": JSON.stringify(slow()),
    "api.json": JSON.stringify(endpoint("api-1", "api", "http", 80)),
  });
  const { lines } = await startLogged({ files: [dir] });
  expect(lines()).toMatchObject([
    { message: "resources loaded", resources: 2, kinds: { Dataplane: 1, MeshTimeout: 1 } },
  ]);
  write("api.json", JSON.stringify(endpoint("api-1", "api", "http", 81)));
  await until(() => lines().length === 2);
  rmSync(path("slow.json"));
  await until(() => lines().length === 3);
  expect(lines().slice(1)).toMatchObject([
    { message: "resource updated", by: path("api.json"), fields: ["networking.inbound[0].port"] },
    { message: "resource deleted", by: path("slow.json") },
  ]);
});

test("no value is logged, and a large change takes a bounded number of lines and fields", async () => {
  const { plane, logger, lines } = await startLogged();
  for (const word of ["sesame", "barley"]) await plane.apply([secret("word", word)]);
  expect(lines().at(-1)).toMatchObject({ fields: ["data"] });
  expect(JSON.stringify(logger.lines)).not.toMatch(
    new RegExp(["sesame", "barley"].flatMap((word) => [word, btoa(word)]).join("|")),
  );

  const labelled = (value: string) => ({
    ...slow(),
    labels: Object.fromEntries(Array.from({ length: 50 }, (_, at) => [`l${at}`, value])),
  });
  for (const value of ["a", "b"]) await plane.apply([labelled(value)]);
  expect(lines().at(-1)).toMatchObject({ fields: { length: 20 }, moreFields: 30 });

  const before = lines().length;
  await plane.apply(Array.from({ length: 300 }, (_, at) => endpoint(`d${at}`, "api", "http", at + 1)));
  expect([lines().length - before, lines().at(-1)]).toMatchObject([
    101,
    { message: "more resources changed", by: PROGRAM, created: 200 },
  ]);
});

test("tokens are logged by their holder and id, and another process's writes as its own", async () => {
  const { dir } = folderWith();
  const { call, plane, logger, lines, summary } = await startLogged({ records: folderStore(dir) });
  const { raw: token } = await call("POST /tokens/dataplane", { body: { mesh: "default", name: "web" } });
  await plane.revokeToken(token);
  const [issued, revoked] = lines().slice(1);
  expect(issued).toMatchObject({
    message: "token issued",
    by: "a local caller of the HTTP API",
    holder: "proxy:default.web",
  });
  expect(revoked).toMatchObject({ message: "token revoked", by: PROGRAM, id: issued.id });
  expect(JSON.stringify(logger.lines)).not.toContain(token.split(".")[2]);

  const store = folderStore(dir);
  await (await openTokens(store)).revokeToken({ operator: "ann" });
  await store.close();
  await until(() => lines().length === 4);
  await (await startApi({ records: folderStore(dir) })).call("POST /_apply", { body: slow() });
  await until(() => lines().length === 5);
  expect(summary().slice(2)).toEqual([
    "token revoked, another process that has the store",
    "resource created, MeshTimeout/default/slow, the HTTP API of another replica",
  ]);
});
