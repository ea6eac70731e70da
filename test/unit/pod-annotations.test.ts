import { expect, test } from "vitest";
import { podMesh, podSettings, wantsSidecar } from "../../pkg/model/pod-annotations.ts";

test("annotations are read as their types, and an empty list is kept", () => {
  expect(
    podSettings({
      "kuma.io/builtin-dns": "no",
      "kuma.io/application-probe-proxy-port": "0",
      "kuma.io/sidecar-drain-time": "1m",
      "kuma.io/reachable-backends": "refs: [{ kind: MeshService, name: db }]",
      "traffic.kuma.io/exclude-inbound-ports": "",
      "traffic.kuma.io/exclude-outbound-ports": "25, 80-90",
      "traffic.kuma.io/exclude-outbound-ports-for-uids": "tcp:1,2:7;9",
      "example.com/owner": "shop",
    }),
  ).toEqual({
    findings: [],
    settings: {
      builtinDns: false,
      probeProxyPort: 0,
      drainTime: "60s",
      reachableBackends: { refs: [{ kind: "MeshService", name: "db" }] },
      excludeInboundPorts: [],
      excludeOutboundPorts: ["25", "80-90"],
      excludeOutboundPortsForUids: ["tcp:1,2:7", "9"],
    },
  });
});

test.for([
  ["kuma.io/builtin-dns", "maybe", "error", /neither on nor off/],
  ["traffic.kuma.io/exclude-inbound-ports", "80,70000", "error", /"70000" is not a port/],
  ["traffic.kuma.io/exclude-outbound-ips", "10.0.0.0/33", "error", /not an address/],
  ["kuma.io/reachable-backends", "refs: [", "error", /./],
  ["kuma.io/builtin-dsn", "enabled", "warning", /did you mean "kuma.io\/builtin-dns"/],
  ["kuma.io/sidecar-injection", "enabled", "warning", /as a label/],
] as const)("%s: %s is reported, and left out", ([key, value, severity, message]) => {
  const { settings, findings } = podSettings({ [key]: value });
  expect(settings).toEqual({});
  expect(findings).toMatchObject([{ severity, path: ["metadata", "annotations", key] }]);
  expect(findings[0]?.message).toMatch(message);
});

test("a Pod goes before its namespace, and a label before an annotation", () => {
  const namespace = { labels: { "kuma.io/mesh": "c", "kuma.io/sidecar-injection": "enabled" } };
  expect(podMesh({ labels: { "kuma.io/mesh": "a" }, annotations: { "kuma.io/mesh": "b" } }, namespace)).toBe("a");
  expect(podMesh({ annotations: { "kuma.io/mesh": "b" } }, namespace)).toBe("b");
  expect([podMesh({}, namespace), podMesh({})]).toEqual(["c", "default"]);
  expect([wantsSidecar({}, namespace), wantsSidecar({})]).toEqual([true, false]);
  expect(wantsSidecar({ labels: { "kuma.io/sidecar-injection": "disabled" } }, namespace)).toBe(false);
});
