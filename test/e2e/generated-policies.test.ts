// Policies drawn from each built-in schema go to real Envoy, which must accept whatever validation lets through.
// POLICY_ROUNDS widens the search, POLICY_SEED moves it, and POLICY_KINDS narrows it to the kinds that match.
import { expect, test } from "vitest";
import { hasErrors } from "../../pkg/model/diagnostic.ts";
import { BUILT_IN_PLUGINS } from "../../pkg/plugins/index.ts";
import { checkedDefinition } from "../../pkg/policy/define.ts";
import { policyKind } from "../../pkg/policy/kind.ts";
import { tcpCollector } from "../support/collectors.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";
import { policy, service } from "../support/resources.ts";
import { schemaValue, seededChance } from "../support/schema-values.ts";

const ROUNDS = Number(process.env.POLICY_ROUNDS ?? 6);
const SEED = Number(process.env.POLICY_SEED ?? 1);
const KINDS = BUILT_IN_PLUGINS.map((plugin) => policyKind(checkedDefinition(plugin))).filter(({ name }) =>
  new RegExp(process.env.POLICY_KINDS ?? "").test(name),
);
const PROTOCOLS = ["http", "http2", "grpc", "tcp", "udp"];

const patches = (subject: string, values: object[], match = {}) =>
  values.map((value) => ({ [subject]: { operation: "Patch", match, value: JSON.stringify(value) } }));

const MODIFICATIONS = [
  ...patches("cluster", [{ connectTimeout: "1ms" }, { perConnectionBufferLimitBytes: 0 }, { lbPolicy: "RANDOM" }]),
  ...patches("listener", [{ perConnectionBufferLimitBytes: 2 ** 32 - 1 }]),
  ...patches("virtualHost", [{ domains: ["*"] }, { domains: ["a"] }, { retryPolicy: { numRetries: 0 } }]),
  { httpFilter: { operation: "Remove", match: { name: "envoy.filters.http.fault" } } },
  { virtualHost: { operation: "Remove" } },
];

/** What must name something real. Every address and file is one that the test has made. */
function givenValues(collector: string, file: string) {
  const backends = [...PROTOCOLS, "absent"].flatMap((name) =>
    [0, 1, 2 ** 31, 2 ** 32 - 1].map((weight) => service(name, { weight })),
  );
  const callers = [{ kind: "Mesh" }, service("http"), { kind: "MeshSubset", tags: { "é (": "%\\", a: "" } }];
  const route = { kind: "MeshHTTPRoute", name: "one" };
  const byPath: [RegExp, unknown[]][] = [
    [/^\.targetRef$/, [{ kind: "Mesh" }]],
    [
      /^\.to\.targetRef$/,
      [{ kind: "Mesh" }, { kind: "Mesh" }, service("http"), service("grpc"), service("tcp"), route],
    ],
    [/^\.from\.targetRef$/, callers],
    [/\.requestMirror\.backendRef$/, backends],
    [/\.backendRefs$/, backends.flatMap((one) => [[one], ...backends.map((other) => [one, other])])],
    [/\.(address|endpoint)$/, [collector]],
    [/\.url$/, ["", "/", "/é%?a"].map((path) => `http://${collector}${path}`)],
    [/\.(file\.path|eventLogPath)$/, [file, undefined]],
    // A cluster is not ready until its first health checks end, and the next round must wait for that.
    [/\.default\.(timeout|initialJitter)$/, ["1ms", "1.5ms", "20ms"]],
    // The largest tables take Envoy seconds to fill.
    [/\.(minRingSize|tableSize)$/, [undefined, 2, 3, 65_537]],
    [/\.appendModifications$/, MODIFICATIONS.flatMap((one) => MODIFICATIONS.map((other) => [one, other]))],
  ];
  return (path: string) => byPath.find(([pattern]) => pattern.test(path))?.[1];
}

describeWithEnvoy("policies generated from the schemas", () => {
  test("are accepted by Envoy, as they merge, if they are valid", { timeout: 60_000 + ROUNDS * 20_000 }, async () => {
    const [app, collector] = [await httpBackend("app"), await tcpCollector()];
    const given = givenValues(collector.address, folderWith().path("log"));
    const ports = PROTOCOLS.map((name) => ({ name, port: nextPort(), out: nextPort() }));
    const inbound = ports.map(({ name, port }) => ({
      port,
      servicePort: app.port,
      tags: { "kuma.io/service": name, "kuma.io/protocol": name, a: "b" },
    }));
    const outbound = ports.map(({ name, out }) => ({ address: HOST, port: out, tags: { "kuma.io/service": name } }));
    const mtls = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin", mode: "PERMISSIVE" }] };
    const { plane, xds } = await startPlane([
      { type: "Mesh", name: "default", mtls },
      { type: "Dataplane", name: "web", networking: { address: HOST, inbound, outbound } },
    ]);
    const envoy = await startEnvoy({ id: "default.web", xds });
    const served = new Set<string>();

    for (let seed = SEED; seed < SEED + ROUNDS; seed++) {
      const chance = seededChance(seed);
      const drawn = KINDS.flatMap(({ name, schema }) =>
        ["one", "other"].map((each) => policy(name, each, schemaValue(schema, chance, given))),
      );
      for (const each of drawn) if (!hasErrors((await plane.apply([each])).diagnostics)) served.add(each.type);
      const accepted = plane.acknowledged(plane.revision, { signal: AbortSignal.timeout(60_000) });
      await expect.soft(accepted, `POLICY_SEED=${seed}`).resolves.toBeUndefined();
      // Some settings are only read for a request. Any answer will do, and so will none, as long as Envoy lives.
      await get(ports[0]!.out, "/a", { signal: AbortSignal.timeout(50) }).catch(() => undefined);
      expect(await envoy.stat("^server.live$"), `POLICY_SEED=${seed}`).toBe(1);
      await plane.delete(drawn);
    }
    expect([...served].toSorted()).toEqual(KINDS.map(({ name }) => name).toSorted());
  });
});
