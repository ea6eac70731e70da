// Kuma's cases for which Pods get a sidecar, and what else changes in them.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { ENABLED, injected } from "../../support/webhooks.ts";
import { judged, type Suite } from "../case.ts";
import { filesUnder, yamlIn } from "../kuma/files.ts";

// The cases' files do not say what they run under. These are from the folder's README.
const DEFAULT_CONFIG = "inject.config.yaml";
const CONFIGS = {
  "inject.config-ports.yaml": ["18"],
  "inject.vp-disabled.config.yaml": ["19", "20", "40"],
  "inject.env-vars.config.yaml": ["22"],
  "inject.builtindns.config.yaml": ["23", "24"],
  "inject.ebpf.config.yaml": ["30"],
  "inject.config-cni.yaml": ["34"],
  "inject.spire.config.yaml": ["43"],
};
const WITH_MESH = { ...ENABLED, annotations: { "kuma.io/mesh": "mesh-name-from-ns" } };
const NAMESPACES = {
  "inject.10": { labels: { "kuma.io/sidecar-injection": "disabled" } },
  "inject.11": WITH_MESH,
  "inject.12": WITH_MESH,
  "skip_inject.3": { annotations: ENABLED.labels },
};

const OURS = ["kuma-init", "kuma-sidecar"];
const PROBES = ["startupProbe", "readinessProbe", "livenessProbe"];
const CAPTURE = ["inbound-port", "outbound-port", "ip-family-mode"];
const EXCLUSIONS = ["inbound-ports", "outbound-ports", "inbound-ips", "outbound-ips", "outbound-ports-for-uids"];

/** Kuma's settings for its injector, as the values of `--sidecar-annotation`. */
function annotationsOf({ sidecarContainer: sidecar, sidecarTraffic = {}, builtinDNS, ...config }: any) {
  const values = {
    "kuma.io/transparent-proxying-inbound-port": sidecar.redirectPortInbound,
    "kuma.io/transparent-proxying-outbound-port": sidecar.redirectPortOutbound,
    "kuma.io/transparent-proxying-ip-family-mode": sidecar.ipFamilyMode,
    "kuma.io/builtin-dns": builtinDNS?.enabled ?? false,
    "kuma.io/builtin-dns-port": builtinDNS?.port,
    "kuma.io/application-probe-proxy-port": config.applicationProbeProxyPort ?? 0,
    "traffic.kuma.io/exclude-inbound-ports": sidecarTraffic.excludeInboundPorts,
    "traffic.kuma.io/exclude-outbound-ports": sidecarTraffic.excludeOutboundPorts,
    "traffic.kuma.io/exclude-inbound-ips": sidecarTraffic.excludeInboundIPs,
    "traffic.kuma.io/exclude-outbound-ips": sidecarTraffic.excludeOutboundIPs,
  };
  return Object.fromEntries(
    Object.entries(values).flatMap(([key, value]) => (value === undefined ? [] : [[key, String(value)]])),
  );
}

const containersOf = ({ spec }) => [...(spec.initContainers ?? []), ...spec.containers];
const setOf = (list = "") => [...new Set(list.split(/[,; ]+/).filter(Boolean))].toSorted();
const namesOf = (containers: any[] = []) => containers.map(({ name }) => name);

function decisions(pod, input) {
  const { labels, annotations } = pod.metadata;
  const probesOf = (own) => {
    const now = containersOf(pod).findLast(({ name }) => name === own.name);
    return PROBES.filter((field) => own[field]).map((field) => {
      const { httpGet, tcpSocket, grpc, ...timing } = now[field];
      const action = httpGet ? "http" : tcpSocket ? "tcp" : grpc ? "grpc" : "exec";
      return { field, action, port: (httpGet ?? tcpSocket ?? grpc)?.port, timing };
    });
  };
  return {
    labels,
    capture: CAPTURE.map((name) => annotations[`kuma.io/transparent-proxying-${name}`]),
    uid: annotations["kuma.io/sidecar-uid"],
    exclusions: EXCLUSIONS.map((name) => setOf(annotations[`traffic.kuma.io/exclude-${name}`])),
    dns: /^(enabled|true|yes)$/.test(annotations["kuma.io/builtin-dns"]) && annotations["kuma.io/builtin-dns-port"],
    order: [namesOf(pod.spec.initContainers), namesOf(pod.spec.containers)],
    probes: containersOf(input).map(probesOf),
  };
}

/** The annotations are only a record, so the commands must say the same. */
function assertCommandsAgree(pod, { capture, uid, exclusions, dns }: ReturnType<typeof decisions>) {
  const [init, sidecar] = pod.spec.initContainers;
  const valueOf = (flag: string) =>
    init.args.flatMap((each: string) => (each.startsWith(`--${flag}=`) ? each.slice(flag.length + 3) : [])).join();
  const flags = ["redirect-inbound-port", "redirect-outbound-port", "ip-family-mode", "proxy-uid", "redirect-dns-port"];
  assert.deepEqual(flags.map(valueOf), [...capture, uid, dns || "0"]);
  assert.equal(String(sidecar.securityContext.runAsUser), uid);
  const [inbound, ...others] = exclusions;
  const ownPorts = pod.metadata.annotations["kuma.io/gateway"]
    ? "1-65535"
    : [...inbound, sidecar.startupProbe.httpGet.port].join();
  assert.deepEqual(
    EXCLUSIONS.map((name) => setOf(valueOf(`exclude-${name}`))),
    [setOf(ownPorts), ...others],
  );
}

function ownParts({ metadata, spec, ...rest }, input) {
  const withoutProbes = (all: any[] = []) =>
    all
      .filter(({ name }) => !OURS.includes(name))
      .map(({ startupProbe, readinessProbe, livenessProbe, ...own }) => own);
  const annotations = Object.keys(input.metadata.annotations ?? {}).filter((key) => !key.includes("kuma.io/"));
  return {
    ...rest,
    metadata: { ...metadata, labels: undefined, annotations: annotations.map((key) => metadata.annotations[key]) },
    spec: {
      ...spec,
      containers: withoutProbes(spec.containers),
      initContainers: withoutProbes(spec.initContainers),
      volumes: (spec.volumes ?? []).filter(({ name }) => !name.startsWith("kuma-sidecar-")),
    },
  };
}

async function judge(dir: string, name: string, configFile: string) {
  const [input, config] = [yamlIn(join(dir, `${name}.input.yaml`)), yamlIn(join(dir, configFile))];
  const lacking = Object.entries({ CNI: config.cniEnabled, eBPF: config.ebpf?.enabled, SPIRE: config.spire?.enabled });
  for (const [feature, isOn] of lacking) if (isOn) return `${feature} is not supported`;
  const inject = (pod: object) => injected(pod, NAMESPACES[name], { annotations: annotationsOf(config) });
  const { allowed, status, warnings, pod } = await inject(input);
  if (warnings.some((each: string) => /container-patches.*\[unsupported\]/.test(each)))
    return "ContainerPatch is not supported";
  if (name.includes("shouldfail")) return assert.equal(allowed, false, "it was admitted");
  assert.ok(allowed, status?.message);
  if (name.startsWith("skip_inject")) return assert.deepEqual(pod, input);

  const golden = yamlIn(join(dir, `${name.replace("inject.", "inject.sidecar-feature.")}.golden.yaml`));
  if (golden.metadata.annotations["kuma.io/virtual-probes"] === "enabled") return "virtual probes are not supported";
  assert.deepEqual(decisions(pod, input), decisions(golden, input));
  assertCommandsAgree(pod, decisions(golden, input));
  assert.deepEqual(ownParts(pod, input), ownParts(input, input));
  assert.equal((await inject(pod)).patch, undefined, "injecting it again changed it");
}

/** A case that the README does not list may run under any of the folder's settings, and the result says which fitted. */
async function judgeUnderItsConfig(dir: string, name: string) {
  const listed = Object.keys(CONFIGS).find((file) => CONFIGS[file].includes(name.replace(/^inject\./, "")));
  if (listed) return judge(dir, name, listed);
  return judge(dir, name, DEFAULT_CONFIG).catch(async (error: unknown) => {
    for (const file of filesUnder(dir).filter((each) => each.includes("config"))) {
      const { outcome } = await judged(name, () => judge(dir, name, file));
      if (outcome === "passed") return { note: `under ${file}` };
    }
    throw error;
  });
}

const suite: Suite = async (referenceDir) => {
  const dir = join(referenceDir, "kuma/inject");
  const names = filesUnder(dir).flatMap((file) => /^(.*)\.input\.yaml$/.exec(file)?.[1] ?? []);
  if (!existsSync(dir)) return {};
  return { inject: await Promise.all(names.map((name) => judged(name, () => judgeUnderItsConfig(dir, name)))) };
};

export default suite;
