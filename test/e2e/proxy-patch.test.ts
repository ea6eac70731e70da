import https from "node:https";
import { expect, test } from "vitest";
import { logFile } from "../support/collectors.ts";
import { describeWithEnvoy, MODES } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort, tally, tcpBackend, tcpSay } from "../support/network.ts";
import { startMesh } from "../support/plane.ts";
import { caller, endpoint, policy } from "../support/resources.ts";
import { opensslCertificate } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const EXTENSIONS = "type.googleapis.com/envoy.extensions";
const patch = (...appendModifications: object[]) =>
  policy("MeshProxyPatch", "patch", { default: { appendModifications } });

describeWithEnvoy.for(MODES)("MeshProxyPatch (%s)", (mode) => {
  test("patches, adds and removes resources and filters", async () => {
    const [app, db] = [await httpBackend("app"), await tcpBackend("db")];
    const [api, gone, extra] = [nextPort(), nextPort(), nextPort()];
    const { proxy, apply } = await startMesh(mode, [
      endpoint("api-1", "api", "http", app.port),
      caller("web", { [api]: "api", [gone]: "other" }),
    ]);
    const web = await proxy("web");
    const socket = (port: number) => `{socket_address: {address: ${HOST}, port_value: ${port}}}`;
    await apply(
      patch(
        {
          httpFilter: {
            operation: "AddLast",
            match: { origin: "outbound", listenerTags: { "kuma.io/service": "api" } },
            value: `
              name: envoy.filters.http.lua
              typed_config:
                "@type": ${EXTENSIONS}.filters.http.lua.v3.Lua
                default_source_code:
                  inline_string: function envoy_on_response(r) r:headers():add("x-lua", "ran") end`,
          },
        },
        {
          networkFilter: {
            operation: "Patch",
            match: { name: "envoy.filters.network.http_connection_manager" },
            jsonPatches: [{ op: "add", path: "/serverName", value: "patched" }],
          },
        },
        {
          virtualHost: {
            operation: "Patch",
            match: { name: "api" },
            value: "response_headers_to_remove: [date, x-envoy-upstream-service-time]",
          },
        },
        {
          cluster: {
            operation: "Patch",
            match: { name: "api" },
            value: "circuit_breakers: {thresholds: [{max_requests: 7}]}",
          },
        },
        { listener: { operation: "Remove", match: { name: `outbound:${HOST}:${gone}` } } },
        {
          cluster: {
            operation: "Add",
            value: `{name: db, load_assignment: {cluster_name: db, endpoints: [{lb_endpoints: [{endpoint: {address: ${socket(db.port)}}}]}]}}`,
          },
        },
        {
          listener: {
            operation: "Add",
            value: `
              name: extra
              address: ${socket(extra)}
              filter_chains:
                - filters:
                    - name: tcp
                      typed_config: {"@type": ${EXTENSIONS}.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: db, cluster: db}`,
          },
        },
      ),
    );
    await until(async () => {
      const { headers } = await get(api);
      expect(headers).toMatchObject({ server: "patched", "x-lua": "ran" });
      expect(headers).not.toHaveProperty("x-envoy-upstream-service-time");
    });
    expect(await web.admin("/clusters")).toMatch(/api::default_priority::max_requests::7\n/);
    expect(await until(() => tcpSay(extra))).toBe("db:hi");
    expect(await web.admin("/listeners")).not.toContain(`:${gone}`);
  });
});

/** A self-signed certificate with the given URIs. */
function certificate(...uris: string[]) {
  const { key, certificate: cert } = opensslCertificate("test", [
    `subjectAltName=${uris.map((uri) => `URI:${uri}`).join()}`,
  ]);
  return { key, cert };
}

describeWithEnvoy("rules that match callers, on an inbound given TLS by a patch", () => {
  test("faults, rate limits and logs follow the SPIFFE ID and the SNI", async () => {
    const [app, file, port] = [await httpBackend("app"), logFile(), nextPort()];
    const own = certificate("spiffe://mesh/api");
    const trustedCa = { inlineString: own.cert };
    const transportSocket = {
      name: "tls",
      typedConfig: {
        "@type": `${EXTENSIONS}.transport_sockets.tls.v3.DownstreamTlsContext`,
        requireClientCertificate: false,
        commonTlsContext: {
          tlsCertificates: [{ certificateChain: trustedCa, privateKey: { inlineString: own.key } }],
          validationContext: { trustedCa, trustChainVerification: "ACCEPT_UNTRUSTED" },
        },
      },
    };
    const inspector = {
      name: "tls",
      typedConfig: { "@type": `${EXTENSIONS}.filters.listener.tls_inspector.v3.TlsInspector` },
    };
    const id = (type: string, value: string) => [{ spiffeID: { type, value: `spiffe://mesh/${value}` } }];
    const sni = [{ sni: { type: "Exact", value: "old.test" } }];
    const abort = (httpStatus: number) => ({ http: [{ abort: { httpStatus, percentage: 100 } }] });
    const limit = (num: number) => ({ local: { http: { requestRate: { num, interval: "10h" } } } });
    const log = (plain: string) => ({ backends: [file.backend({ type: "Plain", plain })] });
    const { proxy } = await startMesh("delta", [
      endpoint("api-1", "api", "http", port, { servicePort: app.port }),
      patch({
        listener: {
          operation: "Patch",
          jsonPatches: [
            { op: "add", path: "/filterChains/0/transportSocket", value: transportSocket },
            { op: "add", path: "/listenerFilters/-", value: inspector },
          ],
        },
      }),
      policy("MeshFaultInjection", "faults", {
        rules: [
          { matches: id("Exact", "bad"), default: abort(418) },
          { matches: sni, default: abort(410) },
        ],
      }),
      policy("MeshRateLimit", "limits", {
        rules: [
          { default: limit(4) },
          { matches: id("Prefix", "shop/"), default: limit(1) },
          { matches: id("Exact", "shop/cart"), default: limit(2) },
        ],
      }),
      policy("MeshAccessLog", "logs", {
        rules: [
          { matches: id("Exact", "bad"), default: log("exact") },
          { matches: id("Prefix", "shop/c"), default: log("prefix") },
          { matches: sni, default: log("sni") },
        ],
      }),
    ]);
    await proxy("api-1");
    const as = (name: string, servername = "api.test") => {
      const identity = certificate(`spiffe://mesh/${name}`, "kuma://version/v1");
      const agent = new https.Agent({ ...identity, servername, ca: own.cert, checkServerIdentity: () => undefined });
      return async () => (await get(port, "/", { agent, protocol: "https:" })).status;
    };

    expect(await tally(3, as("shop/cart"))).toEqual({ 200: 2, 429: 1 });
    expect(await tally(3, as("shop/till"))).toEqual({ 200: 1, 429: 2 });
    expect([await as("bad")(), await as("good", "old.test")()]).toEqual([418, 410]);
    expect(await tally(3, as("badge"))).toEqual({ 200: 2, 429: 1 });
    await until(() => expect(file.lines()).toEqual(["prefix", "prefix", "prefix", "exact", "sni"]));
  });
});
