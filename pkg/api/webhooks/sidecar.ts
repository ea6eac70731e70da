// The containers and volumes that put a Pod in the mesh. An annotation reaches an argument only as it was parsed.
import { DEFAULT_PROXY_UID } from "../../model/capture.ts";
import { seconds } from "../../model/fields.ts";
import {
  INIT_CONTAINER,
  POD_TOKEN_AUDIENCE,
  SIDECAR_CONTAINER,
  type PodSettings,
} from "../../model/pod-annotations.ts";
import { SIDECAR_PROBE_PATH } from "../../model/probes.ts";
import type { Container, Pod, Volume } from "./pod.ts";

export const CA_ANNOTATION = "meshloom.io/ca-cert";

const CREDENTIALS = { name: "kuma-sidecar-credentials", mountPath: "/var/run/secrets/meshloom.io", readOnly: true };
const OWN_TOKEN = { mountPath: "/var/run/secrets/meshloom.io-token", readOnly: true };
const TMP = { name: "kuma-sidecar-tmp", mountPath: "/tmp" };

const DRAIN_SECONDS = 5;
const CONFIRMATION_SECONDS = 5;
const JOB_STOP_SECONDS = 2;

export interface Sidecar {
  readonly image: string;
  readonly xds: string;
  readonly mesh: string;
  readonly settings: PodSettings;
  /** Where the agent answers the kubelet. */
  readonly probePort: number;
  readonly probeArguments: readonly string[];
  /** A token in one of the Pod's own volumes, to use in place of ours. */
  readonly token: { volume: string; path: string } | undefined;
}

/** Leaves out the flags that have no value. */
const flags = (values: Record<string, string | number | undefined>): string[] =>
  Object.entries(values).flatMap(([name, value]) => (value === undefined || value === "" ? [] : `--${name}=${value}`));

const podField = (fieldPath: string) => ({ fieldRef: { apiVersion: "v1", fieldPath } });

const confinedTo = (uid: number, ...add: string[]) => ({
  runAsUser: uid,
  runAsGroup: uid,
  runAsNonRoot: uid !== 0,
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  capabilities: { drop: ["ALL"], ...(add.length > 0 && { add }) },
  seccompProfile: { type: "RuntimeDefault" },
});

export function captureContainer({ image, settings, probePort }: Sidecar): Container {
  // A gateway takes its callers' traffic itself.
  const inboundPorts = settings.gateway ? ["1-65535"] : [...(settings.excludeInboundPorts ?? []), String(probePort)];
  return {
    name: INIT_CONTAINER,
    image,
    command: ["meshloom"],
    args: [
      "transparent-proxy",
      "install",
      ...flags({
        "proxy-uid": DEFAULT_PROXY_UID,
        "redirect-inbound-port": settings.inboundPort,
        "redirect-outbound-port": settings.outboundPort,
        "redirect-dns-port": settings.builtinDns ? settings.builtinDnsPort : 0,
        "ip-family-mode": settings.ipFamilyMode,
        "exclude-inbound-ports": [...new Set(inboundPorts)].join(),
        "exclude-outbound-ports": settings.excludeOutboundPorts?.join(),
        "exclude-inbound-ips": settings.excludeInboundIps?.join(),
        "exclude-outbound-ips": settings.excludeOutboundIps?.join(),
      }),
      ...(settings.excludeOutboundPortsForUids ?? []).map((rule) => `--exclude-outbound-ports-for-uids=${rule}`),
    ],
    resources: { requests: { cpu: "20m", memory: "64Mi" }, limits: { cpu: "1", memory: "256Mi" } },
    securityContext: confinedTo(0, "NET_ADMIN"),
  };
}

/** The kubelet stops a native sidecar after the Pod's own containers, so by then there is little left to drain. */
function stoppingFlags({ spec }: Pod, { drainTime }: PodSettings): string[] {
  const { restartPolicy = "Always", terminationGracePeriodSeconds = 30 } = spec;
  const drain = drainTime === undefined ? DRAIN_SECONDS : Math.ceil(seconds(drainTime));
  const wanted = restartPolicy === "Always" ? drain + CONFIRMATION_SECONDS : JOB_STOP_SECONDS;
  const limit = Math.max(0, Math.min(wanted, terminationGracePeriodSeconds - 1, 3600));
  return flags({ "drain-time": Math.min(drain, limit), "stop-within": limit });
}

export function sidecarContainer(pod: Pod, sidecar: Sidecar): Container {
  const { image, xds, mesh, settings, probePort, token } = sidecar;
  const httpGet = { path: SIDECAR_PROBE_PATH, port: probePort, scheme: "HTTP" };
  return {
    name: SIDECAR_CONTAINER,
    image,
    restartPolicy: "Always",
    command: ["meshloom"],
    args: [
      "agent",
      ...flags({
        // A Pod may have no name yet.
        proxy: `${mesh}.$(POD_NAME).$(POD_NAMESPACE)`,
        xds,
        "proxy-uid": DEFAULT_PROXY_UID,
        "token-file": token ? `${OWN_TOKEN.mountPath}/${token.path}` : `${CREDENTIALS.mountPath}/token`,
        "ca-cert": `${CREDENTIALS.mountPath}/ca.crt`,
        // Its default port may be the app's.
        readiness: "127.0.0.1:0",
        "probe-port": probePort,
        "dns-port": settings.builtinDns ? settings.builtinDnsPort : 0,
        // Envoy's own default is the node's cores, and 0 asks for that.
        concurrency: (settings.concurrency ?? 2) || undefined,
        "envoy-log-level": settings.envoyLogLevel?.replace("warning", "warn"),
      }),
      ...stoppingFlags(pod, settings),
      ...sidecar.probeArguments,
    ],
    env: [
      { name: "POD_NAME", valueFrom: podField("metadata.name") },
      { name: "POD_NAMESPACE", valueFrom: podField("metadata.namespace") },
    ],
    // The containers that follow wait for this. A restart would not bring the control plane back, so it is patient.
    startupProbe: { httpGet, periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 600 },
    readinessProbe: { httpGet, periodSeconds: 5, timeoutSeconds: 3, failureThreshold: 3 },
    resources: { requests: { cpu: "50m", memory: "128Mi" }, limits: { cpu: "1", memory: "512Mi" } },
    securityContext: confinedTo(DEFAULT_PROXY_UID),
    volumeMounts: [CREDENTIALS, TMP, ...(token ? [{ name: token.volume, ...OWN_TOKEN }] : [])],
  };
}

export const SIDECAR_VOLUMES: readonly Volume[] = [
  {
    name: CREDENTIALS.name,
    projected: {
      sources: [
        { serviceAccountToken: { audience: POD_TOKEN_AUDIENCE, expirationSeconds: 3600, path: "token" } },
        { downwardAPI: { items: [{ path: "ca.crt", ...podField(`metadata.annotations['${CA_ANNOTATION}']`) }] } },
      ],
    },
  },
  { name: TMP.name, emptyDir: { sizeLimit: "64Mi" } },
];
