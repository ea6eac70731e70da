import type { XdsResources, XdsServerOptions } from "../../../pkg/xds/index.ts";
import type { Mode } from "../../support/envoy.ts";
import { httpBackend, nextPort } from "../../support/network.ts";
import { until } from "../../support/wait.ts";
import { startLink } from "../link.ts";
import { httpListener, route, services, startXds } from "../support.ts";

/** An Envoy that proxies HTTP to the cluster `a`, and reaches its server by a link that a test can cut. */
export async function proxying(mode: Mode, options: XdsServerOptions = {}) {
  const [a, b, port] = [await httpBackend("a"), await httpBackend("b"), nextPort()];
  const initial = { ...services({ a: a.port }), listeners: [httpListener("l", port, "r")], routes: [route("r", "a")] };
  const xds = await startXds(mode, initial, options);
  const link = await startLink(xds.xds);
  const envoy = await xds.envoy({ xds: link.xds });
  await xds.acknowledged(1);
  return {
    ...xds,
    a,
    b,
    port,
    initial,
    link,
    envoy,
    warming: () => envoy.stat("^cluster_manager.warming_clusters$"),
    clusters: async () =>
      Array.from(
        (await envoy.admin("/clusters")).matchAll(/^(\w+)::added_via_api::true/gm),
        ([, name]) => name,
      ).toSorted(),
    /** Moves Envoy to a new server, which knows nothing of it. */
    restart: async (resources: XdsResources) => {
      const next = await startXds(mode, { ...initial, ...resources });
      link.target = next.xds;
      link.cut();
      link.loses = () => false;
      await until(() => next.acks.length + next.nacks.length > 0);
      return next;
    },
  };
}
