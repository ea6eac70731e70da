// Changes that replace a filter chain, while the old one still has connections.
import { expect, test } from "vitest";
import { addHttpFilter, definePolicy, field, typed, z } from "../../../pkg/policy/index.ts";
import { socketAddress } from "../../../pkg/xds/index.ts";
import { describeWithEnvoy, MODES } from "../../support/envoy.ts";
import { HOST, httpBackend, nextPort } from "../../support/network.ts";
import { startMesh } from "../../support/plane.ts";
import { caller, endpoint, NO_RETRIES, policy } from "../../support/resources.ts";
import { ALLOW_ALL, mtlsMesh } from "../../support/tls.ts";
import { until } from "../../support/wait.ts";
import { httpCall, steadyLoad } from "./load.ts";

/** Has a service on the given port approve each inbound request. Envoy denies a request if the cluster is gone. */
const approval = definePolicy({
  kind: "MeshApproval",
  conf: z.object({ port: field.port }),
  guardsTraffic: true,
  inbound: {
    listener(listener, { conf: { port }, addCluster }) {
      const name = `approver_${port}`;
      const lbEndpoints = [{ endpoint: { address: socketAddress(HOST, port) } }];
      const cluster = addCluster({ name, loadAssignment: { clusterName: name, endpoints: [{ lbEndpoints }] } });
      addHttpFilter(listener, {
        name: "approval",
        typedConfig: typed("envoy.extensions.filters.http.ext_authz.v3.ExtAuthz", {
          httpService: { serverUri: { uri: "http://approver", cluster, timeout: "30s" } },
        }),
      });
    },
  },
});

const approvedBy = ({ port }) => policy("MeshApproval", "all", { rules: [{ default: { port } }] });

const patchSecretSource = (initialFetchTimeout: string) => {
  const secret = "/filterChains/0/transportSocket/typedConfig/commonTlsContext/tlsCertificateSdsSecretConfigs/0";
  const jsonPatches = [{ op: "add", path: `${secret}/sdsConfig/initialFetchTimeout`, value: initialFetchTimeout }];
  const listener = { operation: "Patch", match: { origin: "inbound" }, jsonPatches };
  return policy("MeshProxyPatch", "wait", { default: { appendModifications: [{ listener }] } });
};

describeWithEnvoy.for(MODES)("no request fails (%s)", (mode) => {
  test("when a plugin's filter moves to another cluster, since the old one stays for the chain that drains", async () => {
    const [app, first, second] = [await httpBackend("app"), await httpBackend("first"), await httpBackend("second")];
    const port = nextPort();
    const resources = [endpoint("till-1", "till", "http", port, { servicePort: app.port }), approvedBy(first)];
    const { proxy, apply } = await startMesh(mode, resources, { plugins: [approval] });
    const envoy = await proxy("till-1", { drainSeconds: 600 });
    const onIdleConnection = httpCall(port, true);
    await onIdleConnection();
    const load = steadyLoad(httpCall(port), httpCall(port, true), httpCall(port, true));
    await load.turn();

    await apply(approvedBy(second));
    await until(() => second.requests.length > 0);
    // Once Envoy has accepted a later change of clusters, it has had any removal that was sent before that.
    await apply(approvedBy(await httpBackend("third")));
    await load.turn();
    await load.stop();

    const asked = first.requests.length;
    expect(await onIdleConnection()).toBe("app");
    expect(first.requests).toHaveLength(asked + 1);
    expect(load.failures).toEqual([]);
    await envoy.expectNoNacks();
  });

  test("when a patch changes how a certificate is fetched, since the certificate is sent again", async () => {
    const [app, inbound, outbound] = [await httpBackend("app"), nextPort(), nextPort()];
    const { proxy, apply, remove } = await startMesh(mode, [
      { ...NO_RETRIES, ...mtlsMesh() },
      ALLOW_ALL,
      endpoint("till-1", "till", "http", inbound, { servicePort: app.port }),
      caller("web", { [outbound]: "till" }, { "kuma.io/service": "web" }),
    ]);
    const [server] = await Promise.all([proxy("till-1", { drainSeconds: 600 }), proxy("web")]);
    await until(httpCall(outbound));
    const load = steadyLoad(httpCall(outbound), httpCall(outbound, true));

    const patch = patchSecretSource("2s");
    for (const change of [() => apply(patch), () => apply(patchSecretSource("3s")), () => remove(patch)]) {
      const handshakes = () => server.stat("^listener.*ssl.handshake$");
      const before = await handshakes();
      await change();
      // The old chain asks its callers to leave, so a further handshake is with the new one.
      await until(async () => load.failures.length > 0 || (await handshakes()) > before);
      await load.turn();
      expect(load.failures).toEqual([]);
    }
    expect(await server.stat("listener_modified$")).toBe(3);
    expect(await server.stat("^(cluster|listener|http|sds).*init_fetch_timeout$|total_listeners_warming$")).toBe(0);
    await server.expectNoNacks();
  });
});
