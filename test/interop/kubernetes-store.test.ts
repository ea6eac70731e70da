import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { promisify } from "node:util";
import { gunzipSync, gzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { internalsOf } from "../../pkg/control-plane/internals.ts";
import { Api } from "../../pkg/sources/kubernetes/api.ts";
import { clusterManifests } from "../../pkg/sources/kubernetes/manifests.ts";
import { TIMING } from "../../pkg/sources/kubernetes/timing.ts";
import { KubernetesStore } from "../../pkg/sources/stores/kubernetes.ts";
import { assertStore } from "../../pkg/testing/index.ts";
import { recordingLogger, startPlane } from "../support/plane.ts";
import { instance, registering } from "../support/registering.ts";
import { opened, storeContract } from "../support/store-contract.ts";
import { until } from "../support/wait.ts";
import { KUBERNETES, startCluster, type Cluster } from "./kubernetes-cluster.ts";

const COMMAND = join(import.meta.dirname, "../../dist/cli/main.js");
const timing = { ...TIMING, renewMs: 100, lastRetryMs: 300, firstRetryMs: 50 };

let cluster: Cluster;
let places = 0;

/** A new namespace, in which stores have only the Role that we print. */
async function place() {
  const namespace = `store-${++places}`;
  await cluster.apply(...clusterManifests(new Map(), namespace).filter(({ kind }: any) => !kind.startsWith("Cluster")));
  const access = await cluster.access(namespace, "meshloom");
  const logger = recordingLogger();
  const at = () => new KubernetesStore({ ...access, timing, logger });
  // The API server learns of a new Role a moment after it is stored.
  await until(() => opened(at()).then(({ store }) => store.close().then(() => true)));
  const path = `/api/v1/namespaces/${namespace}/secrets`;
  return { ...access, namespace, at, path, logs: logger.lines };
}

const recordsIn = ({ data }: any) => JSON.parse(gunzipSync(Buffer.from(data["records.json.gz"], "base64")).toString());
const dataOf = (records: object, format = 1) => ({
  format: btoa(String(format)),
  "records.json.gz": gzipSync(JSON.stringify(records)).toString("base64"),
});
const overwrite = (path: string, data: object) =>
  cluster.call("PATCH", `${path}/meshloom-store`, { data }, "application/merge-patch+json");

KUBERNETES.announceIfMissing();

describe.skipIf(!KUBERNETES.available)("the store in a cluster", { timeout: 120_000 }, () => {
  beforeAll(async () => void (cluster = await startCluster()), 600_000);
  afterAll(() => cluster?.close());

  test("keeps the rules of a shared store", { timeout: 300_000 }, async () => {
    await expect(assertStore(async () => (await place()).at, { shared: true })).resolves.toBeUndefined();
  });

  storeContract(async () => (await place()).at);

  test("refuses a write that would not fit, and proxies' records take none of that room", async () => {
    const { put, records } = await opened((await place()).at());
    const noise = () => randomBytes(600_000).toString("base64");
    for (const key of ["a", "virtual-ips/default/1", "Presence/r/default.web"]) await put(key, noise());
    for (const value of [noise(), "x".repeat(2 ** 25)])
      await expect(put("b", value)).rejects.toThrow(/meshloom-store would be over its limit of 1 MiB.*PostgreSQL$/);
    await put("c", 1);
    expect([...records.keys()]).toEqual(["a", "virtual-ips/default/1", "Presence/r/default.web", "c"]);
  });

  test.for([
    ["a newer format", dataOf({ a: 2 }, 2), "has format 2, and this release reads 1; upgrade"],
    ["damage", { "records.json.gz": gzipSync('{"a": "hush').toString("base64") }, "is damaged; restore it"],
  ] as const)("on %s it keeps what it had, writes nothing, and follows a restore", async ([, data, message]) => {
    const { at, path, logs } = await place();
    const { store, put, all } = await opened(at());
    await put("a", 1);
    await overwrite(path, data);
    await until(() => expect(store.outage).toContain(message));
    await expect(put("b", 1)).rejects.toThrow(message);
    await expect(opened(at())).rejects.toThrow(`the Secret meshloom-store ${message}`);
    expect([all(), JSON.stringify(logs).includes("hush")]).toEqual([{ a: 1 }, false]);
    await overwrite(path, dataOf({ restored: 1 }));
    await until(() => expect([all(), store.outage]).toEqual([{ restored: 1 }, undefined]));
  });

  test("leaves alone another's Secret of its name", async () => {
    const { at, path } = await place();
    await cluster.call("POST", path, { metadata: { name: "meshloom-store" }, stringData: { theirs: "1" } });
    await expect((await opened(at())).put("a", 1)).rejects.toThrow("is not of the type meshloom.io/store");
    expect((await cluster.call("GET", `${path}/meshloom-store`)).data).toEqual({ theirs: btoa("1") });
  });

  test("writes back a Secret that is deleted", async () => {
    const { at, path } = await place();
    const [one, other] = [await opened(at()), await opened(at())];
    await one.put("a", 1);
    await until(() => other.records.has("a"));
    await cluster.call("DELETE", `${path}/meshloom-store`);
    await until(async () => expect(recordsIn(await cluster.call("GET", `${path}/meshloom-store`))).toEqual({ a: 1 }));
    await other.put("b", 1);
    await until(() => expect(one.heard.map(({ key }) => key)).toEqual(["a", "b"]));
  });

  test("reports an outage while it is cut off or the API server is away, and catches up", async () => {
    const { at, cut, mend, namespace } = await place();
    const near = await opened(new KubernetesStore({ ...(await cluster.access(namespace, "meshloom")), timing }));
    await near.put("doomed", 1);
    const far = await opened(at());
    cut();
    await until(() => expect(far.store.outage).toContain(`cannot use the store kubernetes://${namespace}`));
    await expect(far.put("lost", 1)).rejects.toThrow("check that the API server is up");
    await expect(opened(at())).rejects.toThrow("cannot open the store");
    await near.put("doomed");
    await near.put("TlsReady/default/web", 1);
    expect(far.all()).toEqual({ doomed: 1 });
    mend();
    await until(() => expect([far.all(), far.store.outage]).toEqual([{ "TlsReady/default/web": 1 }, undefined]));

    await cluster.stopApiServer();
    await until(() => near.store.outage !== undefined);
    await cluster.startApiServer();
    await until(() => expect([near.store.outage, far.store.outage]).toEqual([undefined, undefined]));
    await near.put("after", 1);
    await until(() => far.records.has("after"));
  });

  test("proxies that register and leave on two replicas share their writes, and leave nothing behind", async () => {
    const { at, path } = await place();
    const start = () => startPlane([], { store: at(), registration: { deregisterAfterSeconds: 0 } });
    const replicas = [await start(), await start()];
    const stayer = instance("stayer", "orders", 8000, 80);
    for (const { xds } of replicas) await registering(xds, stayer).follow();
    const [requests, began] = [vi.spyOn(Api.prototype, "json"), performance.now()];
    onTestFinished(() => requests.mockRestore());
    const counts = () => replicas.map(({ plane }) => plane.resources("Dataplane").length);
    const clients = await Promise.all(
      Array.from({ length: 300 }, (_, n) =>
        registering(replicas[n % 2].xds, instance(`orders-${n}`, "orders", 9000 + n, 80)).follow(),
      ),
    );
    await until(() => expect(counts()).toEqual([301, 301]));
    for (const client of clients) client.close();
    await until(async () => {
      const keys = (await cluster.call("GET", path)).items.flatMap((secret: any) => Object.keys(recordsIn(secret)));
      expect([counts(), keys.filter((key: string) => key.includes("orders-"))]).toEqual([[1, 1], []]);
    });
    const writes = requests.mock.calls.filter(([, { method }]) => method).length;
    // Four a second for each replica, and a first batch that need not wait. A slow machine only raises the allowance.
    expect(writes).toBeLessThanOrEqual(2 * 4 * ((performance.now() - began) / 1000 + 1));
  });

  test("`meshloom token` issues and revokes, and refuses a namespace that has no store", async () => {
    const [{ kubeconfig, namespace }, other] = [await place(), await place()];
    const token = (config: string, ...args: string[]) =>
      promisify(execFile)(process.execPath, [COMMAND, "token", "--operator", "ana", "--kubeconfig", config, ...args]);
    await expect(token(other.kubeconfig, "--store", "kubernetes")).rejects.toThrow(`${other.namespace} has no store`);
    await expect(token(kubeconfig, "--store", "kubernetes:x")).rejects.toThrow("or kubernetes://NAMESPACE");
    const { stdout: issued } = await token(kubeconfig, "--store", `kubernetes://${namespace}`);
    const plane = await createControlPlane({ store: new KubernetesStore({ kubeconfig }) });
    onTestFinished(() => plane.close());
    const { tokens } = internalsOf(plane);
    expect(await tokens.verify(issued)).toMatchObject({ operator: "ana" });
    await token(kubeconfig, "--store", "kubernetes", "--revoke");
    await until(() => expect(tokens.verify(issued)).rejects.toThrow("has been revoked"));
  });
});
