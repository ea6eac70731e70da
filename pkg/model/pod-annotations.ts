// Kuma's labels and annotations on a Pod, as both the injector and the Pod's Dataplane read them.
import { z } from "zod";
import { cidr } from "./addresses.ts";
import { errorText, quoted, type Finding } from "./diagnostic.ts";
import { count, duration, port, type Labels } from "./fields.ts";
import { suggestion } from "./nearest.ts";
import { DEFAULT_MESH, LABELS } from "./resource.ts";
import { fileDocuments } from "./yaml.ts";

export const SIDECAR_CONTAINER = "kuma-sidecar";
export const POD_TOKEN_AUDIENCE = "meshloom";
export const INIT_CONTAINER = "kuma-init";
export const INJECTION_LABEL = "kuma.io/sidecar-injection";

export interface Marked {
  readonly labels?: Labels | undefined;
  readonly annotations?: Labels | undefined;
}

/** Kuma's spellings of on and off. Anything else is neither. */
export const switchOf = (value: string | undefined): boolean | undefined =>
  /^(enabled|true|yes)$/.test(value ?? "") ? true : /^(disabled|false|no)$/.test(value ?? "") ? false : undefined;

const onOrOff = z
  .string()
  .refine((value) => switchOf(value) !== undefined, {
    error: ({ input }) => `${quoted(input)} is neither on nor off; write "enabled" or "disabled"`,
  })
  .transform((value) => switchOf(value) === true);

const whole = z.string().regex(/^\d+$/, "is not a whole number; write digits only").transform(Number).pipe(count);

const listOf = (item: z.ZodType<string, string>, separator = /[\s,]+/) =>
  z
    .string()
    .transform((value) => value.split(separator).filter(Boolean))
    .pipe(z.array(item));

/** A number, or two with a dash between them and the lesser first. */
function isRange(text: string, least: number, most: number): boolean {
  const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(text) ?? [];
  return least <= Number(first) && Number(first) <= Number(last) && Number(last) <= most;
}

const isPortRange = (text: string) => isRange(text, 1, 65_535);

const portRange = z.string().refine(isPortRange, {
  error: ({ input }) => `${quoted(input)} is not a port; write one from 1 to 65535, or a range such as 80-90`,
});

const block = z.string().refine((text) => cidr.safeParse(text).success, {
  error: ({ input }) => `${quoted(input)} is not an address or a CIDR block; write it like 10.0.0.0/8`,
});

function isUidExclusion(text: string): boolean {
  const [, ports = "*", uids = ""] = /^(?:(?:(?:tcp|udp|\*):)?([^:]+):)?([^:]+)$/.exec(text) ?? [];
  const hasPorts = ports === "*" || ports.split(",").every(isPortRange);
  return hasPorts && uids.split(",").every((each) => isRange(each, 0, 2 ** 32 - 2));
}

const uidExclusion = z.string().refine(isUidExclusion, {
  error: ({ input }) => `${quoted(input)} is not [[PROTOCOL:]PORTS:]UIDS; write it like tcp:443:1000`,
});

const yaml = z.string().transform((text, context): unknown => {
  try {
    return fileDocuments(Buffer.from(text), "annotation")[0]?.value ?? {};
  } catch (error) {
    context.addIssue(errorText(error));
    return z.NEVER;
  }
});

const SETTINGS = {
  injected: ["kuma.io/sidecar-injected", onOrOff],
  gateway: ["kuma.io/gateway", onOrOff],
  proxyUid: ["kuma.io/sidecar-uid", whole],
  adminPort: ["kuma.io/envoy-admin-port", port],
  transparentProxying: ["kuma.io/transparent-proxying", onOrOff],
  inboundPort: ["kuma.io/transparent-proxying-inbound-port", port],
  outboundPort: ["kuma.io/transparent-proxying-outbound-port", port],
  ipFamilyMode: ["kuma.io/transparent-proxying-ip-family-mode", z.enum(["dualstack", "ipv4"])],
  excludeInboundPorts: ["traffic.kuma.io/exclude-inbound-ports", listOf(portRange)],
  excludeOutboundPorts: ["traffic.kuma.io/exclude-outbound-ports", listOf(portRange)],
  excludeInboundIps: ["traffic.kuma.io/exclude-inbound-ips", listOf(block)],
  excludeOutboundIps: ["traffic.kuma.io/exclude-outbound-ips", listOf(block)],
  excludeOutboundPortsForUids: ["traffic.kuma.io/exclude-outbound-ports-for-uids", listOf(uidExclusion, /[\s;]+/)],
  reachableBackends: ["kuma.io/reachable-backends", yaml],
  reachableServices: ["kuma.io/transparent-proxying-reachable-services", listOf(z.string())],
  directAccessServices: ["kuma.io/direct-access-services", listOf(z.string())],
  builtinDns: ["kuma.io/builtin-dns", onOrOff],
  builtinDnsPort: ["kuma.io/builtin-dns-port", port],
  probeProxyPort: ["kuma.io/application-probe-proxy-port", whole.pipe(z.number().max(65_535))],
  tokenVolume: ["kuma.io/service-account-token-volume", z.string()],
  initFirst: ["kuma.io/init-first", onOrOff],
  waitForDataplaneReady: ["kuma.io/wait-for-dataplane-ready", onOrOff],
  drainTime: ["kuma.io/sidecar-drain-time", duration],
  concurrency: ["kuma.io/sidecar-proxy-concurrency", whole.pipe(z.number().max(1024))],
  envoyLogLevel: [
    "kuma.io/envoy-log-level",
    z.enum(["trace", "debug", "info", "warning", "warn", "error", "critical", "off"]),
  ],
} as const;

type Setting = keyof typeof SETTINGS;

/** What a Pod's annotations say. An empty list is there, and clears a default. */
export type PodSettings = { readonly [Name in Setting]?: z.output<(typeof SETTINGS)[Name][1]> };

export const podAnnotation = (setting: Setting): string => SETTINGS[setting][0];

const BY_KEY = new Map<string, { name: string; schema: z.ZodType }>(
  Object.entries(SETTINGS).map(([name, [key, schema]]) => [key, { name, schema }]),
);

export const isKumaKey = (key: string): boolean => /^([\w.-]+\.)?kuma\.io\//.test(key);

/** A value that cannot be read is left out, with an error. Any other annotation of Kuma's gets a warning. */
export function podSettings(annotations: Labels = {}): { settings: PodSettings; findings: Finding[] } {
  const settings: Record<string, unknown> = {};
  const findings: Finding[] = [];
  for (const [key, value] of Object.entries(annotations)) {
    const report = (severity: Finding["severity"], code: string, message: string) =>
      findings.push({ severity, code, path: ["metadata", "annotations", key], inDocument: true, message });
    const known = BY_KEY.get(key);
    if (known) {
      const { data, error } = known.schema.safeParse(value);
      if (error) report("error", "invalid", error.issues[0]?.message ?? "is invalid");
      else settings[known.name] = data;
    } else if (key === INJECTION_LABEL) report("warning", "no-effect", "has no effect; write it as a label");
    else if (isKumaKey(key) && key !== LABELS.mesh)
      report(
        "warning",
        "unsupported",
        `is not supported, and is ignored; ${suggestion(key, BY_KEY.keys(), "remove it")}`,
      );
  }
  return { settings, findings };
}

export const podMesh = (pod: Marked, namespace: Marked = {}): string =>
  [pod.labels, pod.annotations, namespace.labels, namespace.annotations]
    .map((each) => each?.[LABELS.mesh])
    .find(Boolean) ?? DEFAULT_MESH;

/** The Pod's label decides, and then its namespace's. */
export const wantsSidecar = (pod: Marked, namespace: Marked = {}): boolean =>
  switchOf(pod.labels?.[INJECTION_LABEL]) ?? switchOf(namespace.labels?.[INJECTION_LABEL]) ?? false;
