import { mkdtemp, rename, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { describeWithEnvoy, MODES, startEnvoy } from "../../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tcpBackend, tcpConnection } from "../../support/network.ts";
import { startPlane } from "../../support/plane.ts";
import {
  caller,
  endpoint,
  httpRoute,
  NO_RETRIES,
  prefixRule,
  service,
  tcpRoute,
  toPolicy,
} from "../../support/resources.ts";
import { until } from "../../support/wait.ts";
import { httpCall, steadyLoad, tcpCall } from "./load.ts";

const CHANGES = Number(process.env.SOAK_CHANGES ?? 40);
const RESTART_EVERY = CHANGES / 4;

/** Every version in a configuration dump, by where it is. */
function versionsIn(dump: { configs: any[] }): string[] {
  const lists = ["dynamic_active_clusters", "dynamic_listeners", "dynamic_route_configs"];
  return dump.configs
    .flatMap((config) => lists.flatMap((list) => config[list] ?? []))
    .map((entry) => entry.active_state ?? entry)
    .map(
      ({ cluster, listener, route_config: routes, version_info: version }) =>
        `${(cluster ?? listener ?? routes)?.name} ${version}`,
    )
    .toSorted();
}

describeWithEnvoy.for(MODES)("under steady load, with retries off (%s)", (mode) => {
  test(
    `X31 ${CHANGES} changes and three restarts fail no request, and drain only what changed`,
    { timeout: 300_000 },
    async () => {
      const folder = await mkdtemp(join(tmpdir(), "meshloom-"));
      onTestFinished(() => rm(folder, { recursive: true }));
      const ports = { api: nextPort(), shop: nextPort(), db: nextPort(), queue: nextPort(), extra: nextPort() };
      const outbounds = { [ports.api]: "api", [ports.shop]: "shop", [ports.db]: "db", [ports.queue]: "queue" };
      const [origin, broker] = [await httpBackend("origin"), await tcpBackend("broker")];
      let [shop, db] = [await httpBackend("shop"), await tcpBackend("db")];

      // Each change replaces one part of the mesh. A service goes by retagging its endpoint, as a file's deletions wait to settle.
      const parts: Record<string, object[]> = {
        fixed: [
          NO_RETRIES,
          endpoint("api-1", "api", "http", origin.port),
          endpoint("queue-1", "queue", "tcp", broker.port),
        ],
        proxy: [caller("web", outbounds)],
        shop: [endpoint("shop-0", "shop", "http", shop.port)],
        db: [endpoint("db-0", "db", "tcp", db.port)],
      };
      const write = async (reversed = false) => {
        const resources = Object.values(parts).flat();
        const text = (reversed ? resources.toReversed() : resources)
          .map((each) => JSON.stringify(each))
          .join("\n---\n");
        await writeFile(join(folder, "next"), text);
        await rename(join(folder, "next"), join(folder, "mesh.yaml"));
      };
      const start = () => startPlane([], { files: [join(folder, "mesh.yaml")], xds: { listen: xds } });
      const xds = `${HOST}:${nextPort()}`;
      await write();
      let { plane, logs } = await start();
      const allLogs = [logs];
      const envoy = await startEnvoy({ id: "default.web", xds, mode });

      const longLived = await tcpConnection(ports.db);
      const firstDb = db;
      const load = steadyLoad(
        httpCall(ports.api),
        httpCall(ports.api, true),
        httpCall(ports.shop),
        httpCall(ports.shop, true),
        tcpCall(ports.db),
        tcpCall(ports.queue),
        () => longLived.say("kept"),
      );
      async function change(changed: Record<string, object[]>) {
        Object.assign(parts, changed);
        const before = plane.revision;
        await write();
        await until(() => plane.revision > before);
        await plane.acknowledged(plane.revision, { signal: AbortSignal.timeout(60_000) });
        await load.turn();
      }

      const expected = { listener_modified: 0, listener_removed: 0 };
      const kinds: ((step: number) => Promise<void>)[] = [
        // The route moves to a new service, and the one that it leaves is deleted in the same change.
        async (step) => {
          const name = `api-v${step}`;
          const rules = [prefixRule("/", { backendRefs: [service(name)] })];
          await change({ api: [endpoint("api-next", name, "http", origin.port), httpRoute("api", "api", rules)] });
          await until(async () => (await envoy.stat(`^cluster.*${name}\\b.*upstream_rq_total$`)) > 0);
        },
        async (step) => {
          const name = `queue-v${step}`;
          await change({
            queue: [endpoint("queue-next", name, "tcp", broker.port), tcpRoute("queue", "queue", [service(name)])],
          });
          // The first route moves the TCP proxy out of its listener, and later ones change only that filter.
          expected.listener_modified = 1;
        },
        async (step) => {
          const adding = step % 10 < 5;
          await change({
            extra: [endpoint("extra-1", adding ? `extra-${step}` : "idle", "http", origin.port)],
            proxy: [caller("web", { ...outbounds, ...(adding && { [ports.extra]: `extra-${step}` }) })],
          });
          if (adding) await until(async () => (await get(ports.extra)).body === "origin");
          else expected.listener_removed++;
        },
        (step) =>
          change({
            timeout: [
              toPolicy("MeshTimeout", "all", {
                connectionTimeout: `${10 + step}s`,
                http: { requestTimeout: `${30 + step}s` },
              }),
            ],
          }),
        async (step) => {
          const old = [shop, db];
          [shop, db] = [await httpBackend(`shop-${step}`), await tcpBackend(`db-${step}`)];
          await change({
            shop: [endpoint("shop-0", "shop", "http", shop.port)],
            db: [endpoint("db-0", "db", "tcp", db.port)],
          });
          await until(
            () => load.failures.length > 0 || (`shop-${step}` in load.answers && `db-${step}:hi` in load.answers),
          );
          await load.turn();
          for (const backend of old) if (backend !== firstDb) backend.stop();
        },
      ];

      async function restart(reversed: boolean) {
        const counters = () =>
          envoy.stats("^(cluster_manager.cluster|listener_manager.listener)_(added|modified|removed)$");
        // The cluster of a removed listener is let go a little later, which would pass for an effect of the restart.
        await until(
          async () =>
            (await envoy.stat("^cluster_manager.active_clusters$")) ===
            (await plane.render("default.web")).clusters.length + 1,
        );
        const [versions, before] = [versionsIn(await envoy.configDump()), await counters()];
        const answered = await envoy.stat("^listener_manager.lds.update_success$");
        await plane.close();
        await write(reversed);
        await load.turn();
        ({ plane, logs } = await start());
        allLogs.push(logs);
        await until(async () => (await envoy.stat("^listener_manager.lds.update_success$")) > answered);
        await plane.acknowledged(plane.revision);
        expect(versions.length).toBeGreaterThan(8);
        expect([versionsIn(await envoy.configDump()), await counters()]).toEqual([versions, before]);
      }

      for (let step = 1; step <= CHANGES; step++) {
        await kinds[step % kinds.length]!(step);
        expect(load.failures, `at change ${step}`).toEqual([]);
        if (step % RESTART_EVERY === 0 && step < CHANGES) await restart(step !== RESTART_EVERY);
      }
      await load.stop();

      expect(load.failures).toEqual([]);
      expect(await longLived.say("still")).toBe("db:still");
      expect(allLogs).toHaveLength(4);
      expect(allLogs.flat().filter(({ level }) => level === "error")).toEqual([]);
      await envoy.expectNoNacks();
      expect(await envoy.stats("^listener_manager.listener_(modified|removed)$")).toEqual({
        "listener_manager.listener_modified": expected.listener_modified,
        "listener_manager.listener_removed": expected.listener_removed,
      });
      expect(
        await envoy.stat("upstream_rq_retry$|no_cluster$|no_route$|^(cluster|listener|http|sds).*init_fetch_timeout$"),
      ).toBe(0);
      expect(JSON.stringify(await envoy.configDump())).not.toMatch(/retry_policy|max_connect_attempts/);
      expect(Object.values(load.answers).reduce((sum, count) => sum + count)).toBeGreaterThan(CHANGES * 7);
    },
  );
});
