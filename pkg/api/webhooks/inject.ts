// Decides whether a new Pod joins the mesh, and gives the patch that makes it.
import { isDeepStrictEqual } from "node:util";
import { CAPTURE_PORTS, DEFAULT_PROXY_UID } from "../../model/capture.ts";
import { hasErrors, quoted, type Finding } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import {
  INIT_CONTAINER,
  podAnnotation,
  podMesh,
  podSettings,
  SIDECAR_CONTAINER,
  wantsSidecar,
  type Marked,
  type PodSettings,
} from "../../model/pod-annotations.ts";
import { DEFAULT_MESH, LABELS } from "../../model/resource.ts";
import { isObject } from "../../util/plain.ts";
import { annotationPath, labelFindings, ownToken, podFindings, settingFindings } from "./pod-checks.ts";
import type { Container, Pod } from "./pod.ts";
import { portsOf, probeRestorer, probesArguments, withProbesRedirected } from "./probes.ts";
import { diagnosticsOf, refusal, warning, type Verdict } from "./review.ts";
import { CA_ANNOTATION, captureContainer, SIDECAR_VOLUMES, sidecarContainer, type Sidecar } from "./sidecar.ts";

export interface Injector extends Pick<Sidecar, "image" | "xds"> {
  /** What a sidecar trusts the control plane's certificate by, as PEM. */
  caCert(): string;
  /** For the Pods that do not have them. */
  readonly annotations: Labels;
  hasMesh(name: string): Promise<boolean>;
}

const PROBE_PORT = 9001;
/** Linux takes no argument of over 128 KiB. */
const MAX_ARGUMENT_BYTES = 100_000;
/** OpenShift's build and deployer Pods. */
const EXCEPTION_LABELS = ["openshift.io/build.name", "openshift.io/deployer-pod-for.name"];

const DEFAULTS = {
  [podAnnotation("inboundPort")]: String(CAPTURE_PORTS.inbound),
  [podAnnotation("outboundPort")]: String(CAPTURE_PORTS.outbound),
  [podAnnotation("ipFamilyMode")]: "dualstack",
  [podAnnotation("builtinDns")]: "enabled",
  [podAnnotation("builtinDnsPort")]: String(CAPTURE_PORTS.dns),
};

/** A Pod has no say in these. */
const FIXED = {
  [podAnnotation("injected")]: "true",
  [podAnnotation("proxyUid")]: String(DEFAULT_PROXY_UID),
  [podAnnotation("transparentProxying")]: "enabled",
};

/** Whether it has all that we would write. The API server fills in defaults, and adds mounts. */
function covers(found: unknown, wanted: unknown): boolean {
  if (Array.isArray(wanted) && typeof wanted[0] !== "string")
    return Array.isArray(found) && wanted.every((item, index) => covers(found[index], item));
  if (!isObject(wanted)) return isDeepStrictEqual(found, wanted);
  return isObject(found) && Object.entries(wanted).every(([key, value]) => covers(found[key], value));
}

/** Ours, or the Pod's own of that name if it is no different. So a name is no way to avoid the sidecar. */
function reconciled<Item extends { name: string }>(wanted: Item, existing: readonly Item[]): Item {
  const found = existing.find(({ name }) => name === wanted.name);
  return found && covers(found, wanted) ? found : wanted;
}

/** A Pod may size our containers, by naming them. */
function sized(wanted: Container, existing: readonly Container[]): Container {
  const { resources = {} } = existing.find(({ name }) => name === wanted.name) ?? {};
  return Object.keys(resources).length > 0 ? { ...wanted, resources } : wanted;
}

function patchBetween(before: Pod, after: Pod): object[] {
  return (["metadata", "spec"] as const).flatMap((part) =>
    Object.entries(after[part])
      .filter(([field, value]) => !isDeepStrictEqual(value, before[part][field]))
      .map(([field, value]) => ({ op: "add", path: `/${part}/${field}`, value })),
  );
}

/** The Pod as it was before any earlier injection, such as that of the Pod that it is a copy of. */
function withoutSidecar(pod: Pod): Pod {
  const { containers, initContainers = [], volumes = [] } = pod.spec;
  const restore = probeRestorer(initContainers.find(({ name }) => name === SIDECAR_CONTAINER));
  const own = (all: Container[]) =>
    all.filter(({ name }) => name !== INIT_CONTAINER && name !== SIDECAR_CONTAINER).map(restore);
  const ownVolumes = volumes.filter(({ name }) => !SIDECAR_VOLUMES.some((ours) => ours.name === name));
  return {
    ...pod,
    spec: { ...pod.spec, containers: own(containers), initContainers: own(initContainers), volumes: ownVolumes },
  };
}

function skipped(pod: Pod, findings: readonly Finding[]): Verdict {
  const key = podAnnotation("injected");
  const { [key]: claim, ...annotations } = pod.metadata.annotations ?? {};
  if (claim === undefined) return { diagnostics: diagnosticsOf(findings) };
  return {
    diagnostics: diagnosticsOf([...findings, warning(annotationPath(key), "is removed, since no sidecar is injected")]),
    patch: [{ op: "add", path: "/metadata/annotations", value: annotations }],
  };
}

/** The port that is asked for, or else the first from the default that nothing in the Pod is known to use. */
function probePortOf(settings: PodSettings, appPorts: ReadonlySet<number>): number {
  const { probeProxyPort, inboundPort, outboundPort, builtinDnsPort } = settings;
  if (probeProxyPort) return probeProxyPort;
  let port = PROBE_PORT;
  while (appPorts.has(port) || [inboundPort, outboundPort, builtinDnsPort].includes(port)) port++;
  return port;
}

export async function injection(pod: Pod, namespace: Marked, injector: Injector): Promise<Verdict> {
  const { labels = {}, annotations: written = {} } = pod.metadata;
  const ofLabels = labelFindings(pod.metadata, namespace);
  if (!wantsSidecar(pod.metadata, namespace) || EXCEPTION_LABELS.some((label) => label in labels))
    return skipped(pod, ofLabels);
  if (pod.spec.hostNetwork) {
    const message = "is set, so no sidecar is injected: it would capture the whole node's traffic";
    return skipped(pod, [...ofLabels, warning(["spec", "hostNetwork"], message)]);
  }

  const own = withoutSidecar(pod);
  const { containers, initContainers = [], volumes = [] } = own.spec;
  const mesh = podMesh(pod.metadata, namespace);
  const annotations = { ...DEFAULTS, ...injector.annotations, ...written, ...FIXED };
  const { settings, findings } = podSettings(annotations);
  const appPorts = new Set([...initContainers, ...containers].flatMap(portsOf));
  const probePort = probePortOf(settings, appPorts);
  const redirectsProbes = settings.probeProxyPort !== 0 && !settings.gateway;
  const probeArguments = redirectsProbes ? probesArguments([...initContainers, ...containers]) : [];
  const sidecar = { ...injector, mesh, settings, probePort, probeArguments, token: ownToken(own, settings) };
  const ours = [captureContainer(sidecar), sidecarContainer(own, sidecar)];

  findings.push(...ofLabels, ...podFindings(pod), ...settingFindings(own, settings, appPorts));
  for (const key of Object.keys(FIXED).filter((each) => each in written && written[each] !== FIXED[each]))
    findings.push(warning(annotationPath(key), `is always ${quoted(FIXED[key])} in an injected Pod; remove it`));
  if (ours.some(({ args }) => args!.some((each) => Buffer.byteLength(each) > MAX_ARGUMENT_BYTES)))
    findings.push(refusal(undefined, "the Pod's probes or one of its exclusions take over 100 kB; shorten them"));
  // It goes into an argument, so its form is checked even if a Mesh has that name.
  if (mesh !== DEFAULT_MESH && !(/^[\w-]{1,63}$/.test(mesh) && (await injector.hasMesh(mesh))))
    findings.push(refusal(undefined, `there is no Mesh ${quoted(mesh)}; add it, or correct ${LABELS.mesh}`));
  if (hasErrors(findings)) return { diagnostics: diagnosticsOf(findings) };

  const redirect = (each: Container) => (redirectsProbes ? withProbesRedirected(each, probePort) : each);
  const existing = [...(pod.spec.initContainers ?? []), ...pod.spec.containers];
  const metadata = {
    ...pod.metadata,
    labels: { ...labels, [LABELS.mesh]: mesh },
    annotations: {
      ...(containers[0] && { "kubectl.kubernetes.io/default-container": containers[0].name }),
      ...annotations,
      [podAnnotation("probeProxyPort")]: String(redirectsProbes ? probePort : 0),
      [CA_ANNOTATION]: injector.caCert(),
    },
  };
  const spec = {
    ...pod.spec,
    initContainers: [
      ...ours.map((each) => reconciled(sized(each, existing), existing)),
      ...initContainers.map(redirect),
    ],
    containers: containers.map(redirect),
    volumes: [...volumes, ...SIDECAR_VOLUMES.map((each) => reconciled(each, pod.spec.volumes ?? []))],
  };
  return { diagnostics: diagnosticsOf(findings), patch: patchBetween(pod, { metadata, spec }) };
}
