import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { Command } from "commander";
import transparentProxy from "../../pkg/cli/actions/transparent-proxy.ts";
import { COMMANDS } from "../../pkg/cli/commands.ts";
import { ENABLED, injected } from "../support/webhooks.ts";

const INJECTION = "kuma.io/sidecar-injection";
const INJECTED = "kuma.io/sidecar-injected";

const pod = (metadata: object = {}, spec: object = {}, app: object = {}) => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { generateName: "web-", ...metadata },
  spec: { containers: [{ name: "app", image: "app", ...app }], ...spec },
});
const annotated = (annotations: object, spec: object = {}, app: object = {}) => pod({ annotations }, spec, app);
const namesOf = (containers: any[] = []) => containers.map(({ name }) => name);

/** An injected container's arguments, as the command reads them. */
function optionsOf({ args: [name, ...args] }: any) {
  const command = new Command().exitOverride().allowExcessArguments();
  for (const flag of COMMANDS.find((each) => each.name === name)!.flags) command.addOption(flag);
  return { ...command.parse(args, { from: "user" }).opts(), operands: command.args } as any;
}

const PROBED = {
  ports: [{ name: "http", containerPort: 8080 }],
  livenessProbe: { httpGet: { port: "http", path: "/live?as=$(POD_NAME)&$$", scheme: "HTTPS" }, timeoutSeconds: 4 },
  readinessProbe: { tcpSocket: { port: 8081 }, periodSeconds: 7 },
  startupProbe: { grpc: { port: 8082, service: "orders" } },
};

describe("who is injected", () => {
  test.for([
    ["enabled", undefined, true],
    ["enabled", "disabled", false],
    ["disabled", "true", true],
    [undefined, "enabled", true],
    [undefined, undefined, false],
  ] as const)("in a namespace labelled %s, a Pod labelled %s: %s", async ([outer, own, isInjected]) => {
    const labelled = (value?: string) => ({ labels: value ? { [INJECTION]: value } : {} }) as any;
    const result = await injected(pod(labelled(own)), labelled(outer));
    expect([result.allowed, result.warnings]).toEqual([true, []]);
    expect(namesOf(result.pod.spec.initContainers)).toEqual(isInjected ? ["kuma-init", "kuma-sidecar"] : []);
  });

  test("a mistyped label refuses the Pod, and an annotation in its place is warned of", async () => {
    const { status } = await injected(pod(), { labels: { [INJECTION]: "enable" } });
    expect(status.message).toContain(`the namespace's label ${INJECTION} is "enable"; write "enabled"`);
    const { patch, warnings } = await injected(pod(), { annotations: ENABLED.labels });
    expect([patch, warnings]).toEqual([undefined, [expect.stringContaining("write it as a label")]]);
  });

  test("a hostNetwork Pod is skipped with the reason, and cannot pass for injected", async () => {
    const { pod: stored, warnings } = await injected(annotated({ [INJECTED]: "true", a: "b" }, { hostNetwork: true }));
    expect(stored).toEqual(annotated({ a: "b" }, { hostNetwork: true }));
    expect(warnings[0]).toMatch(/^spec.hostNetwork: .*would capture the whole node's traffic/);
  });

  test("neither the annotation nor a container of our name avoids the sidecar", async () => {
    const { pod: honest } = await injected(pod());
    const impostors = { initContainers: [{ name: "kuma-init", args: [] }] };
    const claiming = annotated({ [INJECTED]: "true", "meshloom.io/ca-cert": "another" }, impostors);
    claiming.spec.containers.push({ name: "kuma-sidecar", image: "mine" });
    expect((await injected(claiming)).pod).toEqual(honest);
    expect((await injected(annotated({ [INJECTED]: "false", "kuma.io/sidecar-uid": "1000" }))).pod).toEqual(honest);
  });

  test("injecting twice changes nothing, even after the API server has filled in its defaults", async () => {
    const first = await injected(
      pod({}, { initContainers: [{ name: "cache", restartPolicy: "Always", ...PROBED }] }, PROBED),
    );
    expect(await injected(first.pod)).toEqual({ uid: "", allowed: true, warnings: [], pod: first.pod });
    for (const each of first.pod.spec.initContainers) {
      Object.assign(each, { imagePullPolicy: "IfNotPresent" });
      each.volumeMounts = [...(each.volumeMounts ?? []), { name: "kube-api-access" }];
      if (each.startupProbe) each.startupProbe = { timeoutSeconds: 1, successThreshold: 1, ...each.startupProbe };
    }
    first.pod.spec.volumes[0].projected.defaultMode = 420;
    expect((await injected(first.pod)).patch).toBeUndefined();
  });

  test("a copy of an injected Pod gets today's sidecar, and keeps its probes", async () => {
    const [original, settings] = [pod({}, {}, PROBED), { image: "meshloom:next" }];
    const copy = await injected((await injected(original)).pod, ENABLED, settings);
    expect(copy.pod).toEqual((await injected(original, ENABLED, settings)).pod);
  });
});

describe("what is added", () => {
  test("capture has one capability, and the sidecar none, ahead of the Pod's own init containers", async () => {
    const own = { initContainers: [{ name: "migrate" }], securityContext: { runAsNonRoot: true, runAsUser: 1 } };
    const { metadata, spec } = (await injected(pod({ labels: { "kuma.io/mesh": "shop" } }, own))).pod;
    expect(metadata).toMatchObject({ labels: { "kuma.io/mesh": "shop" }, annotations: { [INJECTED]: "true" } });
    const [capture, sidecar, migrate] = spec.initContainers;
    expect(capture.securityContext).toMatchObject({ runAsUser: 0, runAsNonRoot: false });
    expect(capture.securityContext.capabilities).toEqual({ drop: ["ALL"], add: ["NET_ADMIN"] });
    expect(sidecar.securityContext.capabilities).toEqual({ drop: ["ALL"] });
    expect(sidecar).toMatchObject({ restartPolicy: "Always", startupProbe: { httpGet: { port: 9001 } } });
    expect(optionsOf(capture)).toMatchObject({ operands: ["install"], excludeInboundPorts: ["9001"] });
    expect(optionsOf(sidecar)).toMatchObject({ proxy: "shop.$(POD_NAME).$(POD_NAMESPACE)", probePort: 9001 });
    expect(spec.volumes[0].projected.sources[0].serviceAccountToken.audience).toBe("meshloom");
    expect([migrate, spec.containers]).toEqual([{ name: "migrate" }, pod().spec.containers]);
  });

  test("annotations become flags, go before the defaults, and clear one when empty", async () => {
    const defaults = { "traffic.kuma.io/exclude-outbound-ports": "25", "traffic.kuma.io/exclude-inbound-ports": "22" };
    const written = annotated({
      "traffic.kuma.io/exclude-inbound-ports": "",
      "traffic.kuma.io/exclude-outbound-ips": "10.0.0.0/8, fd00::1",
      "traffic.kuma.io/exclude-outbound-ports-for-uids": "tcp:1,2:7;9",
      "kuma.io/transparent-proxying-ip-family-mode": "ipv4",
      "kuma.io/builtin-dns": "disabled",
      "kuma.io/envoy-log-level": "warning",
      "kuma.io/sidecar-proxy-concurrency": "4",
    });
    const [capture, sidecar] = (await injected(written, ENABLED, { annotations: defaults })).pod.spec.initContainers;
    expect(optionsOf(capture)).toMatchObject({
      excludeInboundPorts: ["9001"],
      excludeOutboundPorts: ["25"],
      excludeOutboundIps: ["10.0.0.0/8,fd00::1"],
      excludeOutboundPortsForUids: ["tcp:1,2:7", "9"],
      ipFamilyMode: "ipv4",
      redirectDnsPort: "0",
    });
    expect(optionsOf(sidecar)).toMatchObject({ dnsPort: 0, envoyLogLevel: "warn", concurrency: 4 });
  });

  test("whatever text an annotation has, the Pod is refused, or its commands accept it and expand nothing", async () => {
    vi.spyOn(process.stdout, "write").mockReturnValue(true);
    const exclusions = ["inbound-ports", "outbound-ports", "inbound-ips", "outbound-ips", "outbound-ports-for-uids"];
    const key = fc.constantFrom(
      ...exclusions.map((each) => `traffic.kuma.io/exclude-${each}`),
      ...["mesh", "builtin-dns-port", "sidecar-drain-time", "sidecar-proxy-concurrency", "envoy-log-level"].map(
        (each) => `kuma.io/${each}`,
      ),
    );
    const word = fc.constantFrom(
      ..."0 9 80 15001 70000 - - , : : ; * tcp s h 10.0.0.1 /8 $(POD_NAME) --x \n".split(" "),
    );
    const value = fc.array(word, { maxLength: 4 }).map((words) => words.join(""));
    let admitted = 0;
    const property = fc.asyncProperty(key, value, async (name, text) => {
      const result = await injected(annotated({ [name]: text }));
      if (!result.allowed) return;
      admitted++;
      const [capture, sidecar] = result.pod.spec.initContainers;
      expect(transparentProxy({ ...optionsOf(capture), operands: ["print"] })).toBe(0);
      expect(optionsOf(sidecar).operands).toEqual([]);
      expect([...capture.args, ...sidecar.args].join().match(/\$/g)).toHaveLength(2);
    });
    const examples: any = ["90-80", "0:9", "1--2"].flatMap((text) =>
      [0, 4].map((at) => [`traffic.kuma.io/exclude-${exclusions[at]}`, text]),
    );
    await fc.assert(property, { seed: 1, numRuns: 600, examples });
    expect(admitted).toBeGreaterThan(50);
  });

  test.for([
    [{}, undefined, 5, 10],
    [{ terminationGracePeriodSeconds: 120 }, "1m", 60, 65],
    [{ terminationGracePeriodSeconds: 10 }, "1m", 9, 9],
    [{ terminationGracePeriodSeconds: 0 }, undefined, 0, 0],
    [{ restartPolicy: "Never" }, "1m", 2, 2],
  ] as const)(
    "with %o and the drain time %s, it drains for %i s and is gone in %i",
    async ([spec, asked, drainTime, stopWithin]) => {
      const result = await injected(annotated(asked ? { "kuma.io/sidecar-drain-time": asked } : {}, spec));
      expect(optionsOf(result.pod.spec.initContainers[1])).toMatchObject({ drainTime, stopWithin });
    },
  );

  test("the Pod's own token volume is used if it has our audience", async () => {
    const withToken = (audience: string) => {
      const volumes = [{ name: "mine", projected: { sources: [{ serviceAccountToken: { audience, path: "jwt" } }] } }];
      return injected(annotated({ "kuma.io/service-account-token-volume": "mine" }, { volumes }));
    };
    const [ours, other] = [await withToken("meshloom"), await withToken("vault")];
    const sidecar = ours.pod.spec.initContainers[1];
    expect(optionsOf(sidecar).tokenFile).toBe(
      `${sidecar.volumeMounts.find(({ name }) => name === "mine").mountPath}/jwt`,
    );
    expect(namesOf(other.pod.spec.initContainers[1].volumeMounts)).not.toContain("mine");
    expect([ours.warnings, other.warnings]).toEqual([[], [expect.stringContaining("for the audience meshloom")]]);
  });

  test("a Pod sizes its sidecar by naming it, and a gateway's inbound traffic is left alone", async () => {
    const resources = { limits: { memory: "2Gi" } };
    const written = annotated(
      { "kuma.io/gateway": "enabled" },
      { initContainers: [{ name: "kuma-sidecar", resources }] },
      PROBED,
    );
    const { spec } = (await injected(written)).pod;
    expect(spec.initContainers[1]).toMatchObject({ resources, image: "meshloom:test" });
    expect(optionsOf(spec.initContainers[0]).excludeInboundPorts).toEqual(["1-65535"]);
    expect(spec.containers).toEqual(written.spec.containers);
  });
});

describe("probes", () => {
  test("go to the agent, which is told what each was, with nothing for Kubernetes to expand", async () => {
    const { spec } = (await injected(pod({}, {}, PROBED))).pod;
    const httpGet = (field: string) => ({ path: `/app/${field}`, port: 9001, scheme: "HTTP" });
    expect(spec.containers[0].livenessProbe).toEqual({ httpGet: httpGet("livenessProbe"), timeoutSeconds: 4 });
    expect(spec.containers[0].readinessProbe).toEqual({ httpGet: httpGet("readinessProbe"), periodSeconds: 7 });
    expect(spec.containers[0].startupProbe).toEqual({ httpGet: httpGet("startupProbe") });
    const { probes } = optionsOf(spec.initContainers[1]);
    expect(probes).not.toContain("$");
    expect(JSON.parse(probes)).toEqual({
      "/app/livenessProbe": { httpGet: { ...PROBED.livenessProbe.httpGet, port: 8080 }, timeoutSeconds: 4 },
      "/app/readinessProbe": { tcpSocket: { port: 8081 }, timeoutSeconds: 1 },
      "/app/startupProbe": { grpc: { port: 8082, service: "orders" }, timeoutSeconds: 1 },
    });
  });

  test("stay if they do not dial the Pod, or the Pod says so", async () => {
    const elsewhere = {
      livenessProbe: { exec: { command: ["true"] } },
      readinessProbe: { tcpSocket: { host: "db", port: 1 } },
    };
    for (const written of [
      pod({}, {}, elsewhere),
      annotated({ "kuma.io/application-probe-proxy-port": "0" }, {}, PROBED),
    ]) {
      const { spec } = (await injected(written)).pod;
      expect([spec.containers, optionsOf(spec.initContainers[1]).probes]).toEqual([written.spec.containers, undefined]);
    }
  });

  test("do not take a port of the app's, which would leave it uncaptured", async () => {
    const app = { ports: [{ containerPort: 9001 }], livenessProbe: { tcpSocket: { port: 9002 } } };
    const { pod: stored } = await injected(pod({}, {}, app));
    expect(optionsOf(stored.spec.initContainers[0]).excludeInboundPorts).toEqual(["9003"]);
    expect((await injected(stored)).pod).toEqual(stored);
  });
});

const AS_PROXY = { securityContext: { runAsUser: 5678 } };

test.for([
  [pod({}, AS_PROXY), "spec.securityContext.runAsUser: is 5678"],
  [pod({}, {}, AS_PROXY), "spec.containers[0].securityContext.runAsUser: is 5678"],
  [pod({}, { initContainers: [{ name: "a", restartPolicy: "Always", ...AS_PROXY }] }), "spec.initContainers[0]"],
  [pod({ labels: { "kuma.io/mesh": "absent" } }), 'there is no Mesh "absent"'],
  [annotated({ "kuma.io/service-account-token-volume": "none" }), 'there is no volume "none"'],
  [annotated({ "kuma.io/application-probe-proxy-port": "8080" }, {}, PROBED), "is 8080, which the Pod has another use"],
  [annotated({ "kuma.io/reachable-backends": "refs: [{ kind: Service }]" }), 'reachable-backends"].refs[0].kind'],
  [annotated({ "traffic.kuma.io/exclude-inbound-ports": "$(PORT)" }), '"$(PORT)" is not a port'],
  [pod({}, {}, { livenessProbe: { httpGet: { port: 80, path: "a".repeat(100_000) } } }), "over 100 kB"],
] as const)("refused %#: $1", async ([written, message]) => {
  const { allowed, status, patch } = await injected(written, ENABLED, { hasMesh: async () => false });
  expect([allowed, status.message, patch]).toEqual([false, expect.stringContaining(message), undefined]);
});

test.for([
  [annotated({ "kuma.io/container-patches": "a" }), '"kuma.io/container-patches"]: is not supported'],
  [annotated({ "traffic.kuma.io/exclude-inbound-port": "1" }), "traffic.kuma.io/exclude-inbound-ports"],
  [annotated({ "kuma.io/direct-access-services": "*" }), '"kuma.io/direct-access-services"]'],
  [annotated({ "kuma.io/transparent-proxying": "disabled" }), 'is always "enabled"'],
  [annotated({ "kuma.io/envoy-admin-port": "9901" }), "is a Unix socket"],
  [pod({}, { initContainers: [{ name: "a", ...AS_PROXY }] }), "whose traffic is not captured"],
  [pod({}, {}, { lifecycle: { preStop: { httpGet: { port: 80 } } } }), "lifecycle.preStop.httpGet"],
] as const)("injected with a warning %#: $1", async ([written, message]) => {
  const { pod: stored, warnings } = await injected(written);
  expect([stored.metadata.annotations[INJECTED], warnings]).toEqual(["true", [expect.stringContaining(message)]]);
});
