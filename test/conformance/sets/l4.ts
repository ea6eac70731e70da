import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Engine } from "../../../pkg/control-plane/engine.ts";
import { SentNode } from "../../../pkg/envoy/node.ts";
import { clientOf } from "../../../pkg/generate/plan/client.ts";
import { definePolicy, z } from "../../../pkg/policy/index.ts";
import { memoryStore } from "../../../pkg/sources/stores/store.ts";
import { balancedService, endpointSlice, loadBalancer, spillover } from "../../support/kubernetes.ts";
import { judged, type Suite } from "../case.ts";

const NAME = "subject.apps";
const BALANCER = loadBalancer(["10.9.0.0/24"]);

async function started(options, resources: unknown[]) {
  const engine = new Engine(options);
  await engine.records.open();
  const { diagnostics } = await engine.publish(engine.store.apply(resources));
  return { engine, diagnostics };
}

/** A store that remembers the backend, as it would after a restart. */
const remembering = (backend: string | null) =>
  memoryStore(backend ? [{ key: `Allocation/default/${NAME}`, value: { addresses: ["10.9.0.9"], backend } }] : []);

const rendered = async (engine: Engine, zone?: string) =>
  (await engine.render("default.internal", { kind: "envoy", zone })).config;

async function listeners(engine: Engine) {
  const all = (await rendered(engine)).listeners;
  return new Map(
    all.map((listener) => [
      `${listener.address?.socketAddress?.portValue}/${listener.address?.socketAddress?.protocol ?? "TCP"}`,
      listener,
    ]),
  );
}

function podsOf(zones: Record<string, { healthy: number; unhealthy: number }>) {
  return Object.entries(zones).flatMap(([zone, { healthy, unhealthy }], block) =>
    Array.from({ length: healthy + unhealthy }, (_, index) => ({
      address: `10.1.${block}.${index + 1}`,
      zone,
      ready: index < healthy,
    })),
  );
}

const CHECKS = {
  async protocol({ policy, existing, ports }, expected) {
    const service = balancedService(
      "subject",
      ports.map((protocol, index) => `${80 + index}/${protocol ?? ""}`),
    );
    const { engine } = await started({ backendProtocol: policy, records: remembering(existing) }, [BALANCER, service]);
    assert.equal(engine.store.mesh("default").backendProtocol(NAME), expected.protocol);
  },

  async transition({ policy, existing, from, to }, expected) {
    // The earlier state is served under whichever rule keeps the existing backend; then the control plane restarts.
    const records = remembering(existing);
    const { engine: earlier } = await started(
      { backendProtocol: "sticky", records },
      existing ? [BALANCER, balancedService("subject", from)] : [BALANCER],
    );
    const before = await listeners(earlier);
    const { engine, diagnostics } = await started({ backendProtocol: policy, records }, [
      BALANCER,
      balancedService("subject", to),
    ]);
    const after = await listeners(engine);
    const sameAsBefore = (key: string) => JSON.stringify(before.get(key)) === JSON.stringify(after.get(key));
    const reported = diagnostics.flatMap(({ code, field }) =>
      ["unserved", "unsupported"].includes(code) ? to[Number(/\d+/.exec(field ?? ""))] : [],
    );
    const actual = {
      protocol: engine.store.mesh("default").backendProtocol(NAME),
      recreated: diagnostics.some(({ code }) => code === "recreated"),
      keep: to.filter((key) => after.has(key) && sameAsBefore(key)),
      add: to.filter((key) => after.has(key) && !sameAsBefore(key)),
      remove: from.filter((key) => before.has(key) && !after.has(key)),
      unserved: to.filter((key) => !after.has(key)),
    };
    assert.deepEqual(actual, expected);
    assert.deepEqual(reported, expected.unserved);
    if (existing) for (const { address } of after.values()) assert.equal(address?.socketAddress?.address, "10.9.0.9");
  },

  async enable({ flag, trafficDistribution }, expected) {
    const { engine } = await started({ zonalAffinity: flag }, [
      balancedService("subject", ["80/TCP"], { trafficDistribution }),
    ]);
    assert.deepEqual({ ...engine.store.mesh("default").zonalAffinity(NAME) }, expected);
  },

  async select({ mode, ratio, clientZone, zones }, expected) {
    const pods = podsOf(zones);
    const spec = mode === "DISABLED" ? {} : { trafficDistribution: "PreferSameZone" };
    const service = balancedService(
      "subject",
      ["80/TCP"],
      spec,
      spillover(mode === "STAY_WITHIN_ZONE" ? "StayWithinZone" : "SpillCrossZone", ratio),
    );
    const sidecar = {
      type: "Dataplane",
      name: "web",
      networking: {
        address: "10.2.0.1",
        outbound: [{ port: 1, backendRef: { kind: "MeshService", name: NAME, port: 80 } }],
      },
    };
    const { engine } = await started({}, [BALANCER, service, endpointSlice("subject", ["80/TCP"], pods), sidecar]);
    const chosen = ({ endpoints: [assignment] }, isTarget) => {
      const hosts = (assignment.endpoints ?? []).flatMap((group) =>
        (group.lbEndpoints ?? []).filter((host) => isTarget(group, host)),
      );
      const picked = hosts.map((host) =>
        pods.find(({ address }) => address === host.endpoint.address.socketAddress.address),
      );
      const targets = {};
      for (const { zone } of picked) targets[zone] = (targets[zone] ?? 0) + 1;
      return { targets, lastResort: picked.some(({ ready }) => !ready) };
    };
    const zone = clientZone ?? undefined;
    assert.deepEqual(
      chosen(await rendered(engine, zone), (_, host) => host.healthStatus === "HEALTHY"),
      expected,
    );
    const { config } = await engine.render("default.web", { kind: "envoy", zone });
    assert.deepEqual(
      chosen(config, (group) => !group.priority),
      expected.lastResort ? { targets: {}, lastResort: false } : expected,
      "a sidecar takes no last resort",
    );
  },

  async validateRatio({ ratio }, expected) {
    const { diagnostics } = await started({}, [
      balancedService(
        "subject",
        ["80/TCP"],
        { trafficDistribution: "PreferClose" },
        spillover("SpillCrossZone", ratio),
      ),
    ]);
    assert.deepEqual({ valid: !diagnostics.some(({ severity }) => severity === "error") }, expected);
  },

  // Each feature is a plugin that adds a cluster, so what is missing shows in what the proxy is sent.
  async gate({ node, features }, expected) {
    const names = Object.keys(features);
    const plugins = names.map((name, index) =>
      definePolicy({
        kind: `Feature${index}`,
        conf: z.object({}),
        requires: features[name],
        proxy: { resources: () => ({ clusters: [{ name }] }) },
      }),
    );
    const policies = plugins.map(({ kind }) => ({ type: kind, name: "on", spec: { default: {} } }));
    const { engine } = await started({ plugins }, [
      { type: "Dataplane", name: "web", networking: { address: "10.2.0.1" } },
      ...policies,
    ]);
    const [majorNumber, minorNumber, patch] = node.version?.split(".").map(Number) ?? [];
    const { codec } = engine.generator.environment;
    const { bytes } = codec.encode("envoy.config.core.v3.Node", {
      userAgentName: node.agent,
      extensions: node.extensions.map((name) => ({ name })),
      userAgentBuildVersion: node.version ? { version: { majorNumber, minorNumber, patch } } : undefined,
    });
    const client = clientOf(new SentNode(codec, bytes), engine.store.registry);
    const { config, diagnostics } = await engine.render("default.web", { ...client, kind: "envoy" });
    assert.deepEqual(
      { missing: names.filter((name) => !config.clusters.some((cluster) => cluster.name === name)) },
      expected,
    );
    assert.equal(diagnostics.filter(({ code }) => code === "missing-feature").length, expected.missing.length);
  },
};

const suite: Suite = async (referenceDir) => {
  const results = {};
  for (const set of ["backend-protocol", "zonal-affinity"]) {
    const file = join(referenceDir, "l4", `${set}.json`);
    if (!existsSync(file)) continue;
    results[set] = [];
    for (const { name, input, expected } of JSON.parse(readFileSync(file, "utf8")))
      results[set].push(await judged(name, () => CHECKS[input.kind](input, expected)));
  }
  return results;
};

export default suite;
