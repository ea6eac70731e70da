// What keeps a Pod from joining the mesh, and what in it will not work there.
import { DEFAULT_PROXY_UID } from "../../model/capture.ts";
import { quoted, type Finding, type Path } from "../../model/diagnostic.ts";
import { DATAPLANE } from "../../model/kinds/dataplane.ts";
import {
  INJECTION_LABEL,
  podAnnotation,
  SIDECAR_CONTAINER,
  switchOf,
  wantsSidecar,
  type Marked,
  type PodSettings,
  POD_TOKEN_AUDIENCE,
} from "../../model/pod-annotations.ts";
import { validated } from "../../model/validate.ts";
import { isObject } from "../../util/plain.ts";
import type { Pod } from "./pod.ts";
import { refusal, warning } from "./review.ts";
import type { Sidecar } from "./sidecar.ts";

export const annotationPath = (key: string): Path => ["metadata", "annotations", key];

/** A mistyped label must not leave a Pod outside the mesh unnoticed. */
export function labelFindings(pod: Marked, namespace: Marked): Finding[] {
  const findings: Finding[] = [];
  const [own, inherited] = [pod.labels?.[INJECTION_LABEL], namespace.labels?.[INJECTION_LABEL]];
  const deciding = own ?? inherited;
  const label = `the ${own === undefined ? "namespace" : "Pod"}'s label ${INJECTION_LABEL}`;
  if (deciding !== undefined && switchOf(deciding) === undefined)
    findings.push(refusal(undefined, `${label} is ${quoted(deciding)}; write "enabled" or "disabled"`));
  const isAnnotated = [pod, namespace].some(({ annotations }) => switchOf(annotations?.[INJECTION_LABEL]));
  if (isAnnotated && !wantsSidecar(pod, namespace))
    findings.push(warning(undefined, `${INJECTION_LABEL} has no effect as an annotation; write it as a label`));
  return findings;
}

export function podFindings({ spec }: Pod): Finding[] {
  const findings: Finding[] = [];
  const isProxys = `is ${DEFAULT_PROXY_UID}, the proxy's own, whose traffic is not captured`;
  if (spec.securityContext?.runAsUser === DEFAULT_PROXY_UID)
    findings.push(refusal(["spec", "securityContext", "runAsUser"], `${isProxys}; use another`));
  for (const list of ["initContainers", "containers"] as const) {
    for (const [index, { name, securityContext, restartPolicy, lifecycle = {} }] of (spec[list] ?? []).entries()) {
      const path = ["spec", list, index, "securityContext", "runAsUser"];
      // This is how Kuma's users let an init container go round the mesh.
      const endsFirst = list === "initContainers" && restartPolicy !== "Always";
      if (securityContext?.runAsUser === DEFAULT_PROXY_UID && name !== SIDECAR_CONTAINER)
        findings.push(endsFirst ? warning(path, isProxys, "uncaptured") : refusal(path, `${isProxys}; use another`));
      for (const hook of Object.keys(lifecycle).filter(
        (each) => isObject(lifecycle[each]) && lifecycle[each].httpGet,
      )) {
        const message = "comes from the kubelet, which strict mutual TLS refuses; use exec or sleep";
        findings.push(warning(["spec", list, index, "lifecycle", hook, "httpGet"], message, "unsupported"));
      }
    }
  }
  return findings;
}

/** The token in the volume that the Pod names, if it is one that the control plane accepts. */
export function ownToken({ spec }: Pod, { tokenVolume }: PodSettings): Sidecar["token"] {
  const volume = spec.volumes?.find(({ name }) => name === tokenVolume);
  const token = volume?.projected?.sources
    ?.map(({ serviceAccountToken }) => serviceAccountToken)
    .find((each) => each?.audience === POD_TOKEN_AUDIENCE && /^[\w./-]+$/.test(each.path));
  return volume && token && { volume: volume.name, path: token.path };
}

/** These are copied to the Pod's Dataplane, so it is the Dataplane's schema that knows what is wrong with them. */
function reachFindings(settings: PodSettings): Finding[] {
  return (["reachableBackends", "directAccessServices"] as const).flatMap((setting) => {
    if (settings[setting] === undefined) return [];
    const networking = { address: "127.0.0.1", transparentProxying: { [setting]: settings[setting] } };
    return validated(DATAPLANE.schema, { networking }).findings.map((finding) => ({
      ...finding,
      path: [...annotationPath(podAnnotation(setting)), ...(finding.path ?? []).slice(3)],
    }));
  });
}

export function settingFindings(pod: Pod, settings: PodSettings, appPorts: ReadonlySet<number>): Finding[] {
  const findings = reachFindings(settings);
  const pathOf = (setting: keyof PodSettings) => annotationPath(podAnnotation(setting));
  const taken = new Set(appPorts);
  for (const setting of ["inboundPort", "outboundPort", "builtinDnsPort", "probeProxyPort"] as const) {
    const port = settings[setting];
    if (!port || (setting === "builtinDnsPort" && !settings.builtinDns)) continue;
    if (taken.has(port))
      findings.push(refusal(pathOf(setting), `is ${port}, which the Pod has another use for; set it to a free port`));
    taken.add(port);
  }
  const { tokenVolume, adminPort } = settings;
  if (tokenVolume !== undefined && !pod.spec.volumes?.some(({ name }) => name === tokenVolume))
    findings.push(refusal(pathOf("tokenVolume"), `there is no volume ${quoted(tokenVolume)}; add it, or remove this`));
  else if (tokenVolume !== undefined && !ownToken(pod, settings)) {
    const message = `is ignored, since that volume projects no token for the audience ${POD_TOKEN_AUDIENCE}; remove it`;
    findings.push(warning(pathOf("tokenVolume"), message));
  }
  if (adminPort !== undefined)
    findings.push(
      warning(pathOf("adminPort"), "is ignored, since Envoy's admin interface is a Unix socket; remove it"),
    );
  return findings;
}
