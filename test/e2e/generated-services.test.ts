// Traffic to a service that exists only as its Dataplanes' `kuma.io/workload` label.
import { expect, test } from "vitest";
import { describeWithEnvoy } from "../support/envoy.ts";
import { get, httpBackend, nextPort } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, httpRoute, NO_RETRIES, prefixRule, service, workload } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const instance = async (name: string, label: string) =>
  workload(name, label, { name: "api", port: (await httpBackend(name)).port, protocol: "http" });

describeWithEnvoy("a generated service", () => {
  test("is routed to, survives a change of port, and takes nothing from a tag of its name", async () => {
    const [toOrders, toBank] = [nextPort(), nextPort()];
    const [old, fresh] = [await instance("old", "orders"), await instance("new", "orders")];
    const { proxy, apply, remove } = await startMesh("delta", [
      NO_RETRIES,
      old,
      await instance("canary", "canary"),
      endpoint("bank-1", "bank", "http", (await httpBackend("bank")).port),
      httpRoute("trial", "orders", [prefixRule("/trial", { backendRefs: [service("canary")] })]),
      caller("web", { [toOrders]: { backendRef: service("orders") }, [toBank]: { backendRef: service("bank") } }),
    ]);
    const envoy = await proxy("web");
    expect([(await get(toOrders)).body, (await get(toOrders, "/trial")).body]).toEqual(["old", "canary"]);

    let isRolling = true;
    const answers = new Set();
    const load = (async () => {
      while (isRolling) for (const port of [toOrders, toBank]) answers.add(`${port} ${(await get(port)).body}`);
    })();
    await apply(fresh, await instance("intruder", "bank"));
    await remove(old);
    await until(() => answers.has(`${toOrders} new`));
    isRolling = false;
    await load;
    answers.delete(`${toOrders} old`);
    expect(answers).toEqual(new Set([`${toOrders} new`, `${toBank} bank`]));
    await envoy.expectNoNacks();
  });
});
