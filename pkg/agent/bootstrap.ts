// The files that Envoy reads from the work folder. The token and the CA are secrets of their own, which Envoy reloads.
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { envoyBootstrap, NODE_KEYS, type BootstrapOptions } from "../envoy/bootstrap.ts";
import { httpOptions, typed, unpacked } from "../envoy/builders.ts";
import type { Bootstrap, HttpFilter, Secret } from "../envoy/types.ts";
import { AGENT_FEATURE } from "../model/agent-protocol.ts";
import { CAPTURE_PORTS } from "../model/capture.ts";
import { NAME_TABLE_FEATURE } from "../model/name-table.ts";
import type { AdminAddress } from "./admin.ts";
import type { Credentials } from "./credentials.ts";
import { STATS_CONFIG } from "./metrics/stats-tags.ts";

type SecretName = "token" | "ca";

/** Envoy reloads a file when another is renamed over it. */
function replaceFile(path: string, content: object): void {
  writeFileSync(`${path}.new`, JSON.stringify(content), { mode: 0o600 });
  renameSync(`${path}.new`, path);
}

const secretFile = (workdir: string, name: SecretName) => join(workdir, `${name}.json`);

const secretConfig = (workdir: string, name: SecretName) => ({
  name,
  sdsConfig: { pathConfigSource: { path: secretFile(workdir, name) } },
});

export function writeSecrets(workdir: string, { token, caCert }: Credentials): void {
  const write = (name: SecretName, secret: Secret) =>
    replaceFile(secretFile(workdir, name), {
      resources: [typed("envoy.extensions.transport_sockets.tls.v3.Secret", { name, ...secret })],
    });
  if (token !== undefined) write("token", { genericSecret: { secret: { inlineString: `Bearer ${token}` } } });
  if (caCert !== undefined) write("ca", { validationContext: { trustedCa: { inlineString: caCert } } });
}

const tokenFilters = (workdir: string): HttpFilter[] => [
  {
    name: "envoy.filters.http.credential_injector",
    typedConfig: typed("envoy.extensions.filters.http.credential_injector.v3.CredentialInjector", {
      credential: {
        name: "envoy.http.injected_credentials.generic",
        typedConfig: typed("envoy.extensions.http.injected_credentials.generic.v3.Generic", {
          credential: secretConfig(workdir, "token"),
        }),
      },
    }),
  },
  {
    name: "envoy.filters.http.upstream_codec",
    typedConfig: typed("envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec", {}),
  },
];

function useSecrets(bootstrap: Bootstrap, workdir: string, hasToken: boolean): void {
  const cluster = bootstrap.staticResources!.clusters![0]!;
  if (hasToken) httpOptions(cluster)!.httpFilters = tokenFilters(workdir);
  const tls = unpacked(
    "envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
    cluster.transportSocket?.typedConfig,
  );
  if (!tls) return;
  const { validationContext: { trustedCa: _, ...nameChecks } = {}, ...rest } = tls.commonTlsContext ?? {};
  tls.commonTlsContext = {
    ...rest,
    combinedValidationContext: {
      defaultValidationContext: nameChecks,
      validationContextSdsSecretConfig: secretConfig(workdir, "ca"),
    },
  };
}

export interface ProxyOptions extends Pick<BootstrapOptions, "id" | "xds" | "admin" | "zone" | "mode" | "dataplane"> {
  serverName?: string | undefined;
  /** The files with which Envoy serves a MeshMetric's `ProvidedTLS`. */
  metricsTls?: { metricsCertPath: string; metricsKeyPath: string } | undefined;
  /** It runs as the user that the capture rules let out. */
  isCaptured?: boolean | undefined;
}

/** Kuma's metadata. The control plane reads it only for a `transparentProxying` that names no port. */
const DEFAULT_CAPTURE = {
  redirect: {
    inbound: { enabled: true, port: CAPTURE_PORTS.inbound },
    outbound: { enabled: true, port: CAPTURE_PORTS.outbound },
  },
};

/** Writes all that Envoy needs to start, and returns the bootstrap's path. */
export function writeBootstrap(
  { serverName, metricsTls, isCaptured, ...proxy }: ProxyOptions,
  credentials: Credentials,
  { workdir, admin, readinessPort }: { workdir: string; admin: AdminAddress; readinessPort: number },
): string {
  const { token, caCert } = credentials;
  writeSecrets(workdir, credentials);
  const bootstrap = envoyBootstrap({
    ...proxy,
    health: true,
    tls: caCert === undefined ? undefined : { caCert, serverName },
    metadata: {
      workdir,
      ...metricsTls,
      features: [NAME_TABLE_FEATURE, AGENT_FEATURE],
      "dataplane.proxyType": "dataplane",
      "dataplane.readinessReporter.port": String(readinessPort),
      ...(isCaptured && { transparentProxy: DEFAULT_CAPTURE }),
      ...("socketPath" in admin && { [NODE_KEYS.adminSocket]: admin.socketPath }),
    },
  });
  if ("socketPath" in admin) bootstrap.admin = { address: { pipe: { path: admin.socketPath } } };
  bootstrap.statsConfig = STATS_CONFIG;
  useSecrets(bootstrap, workdir, token !== undefined);
  const path = join(workdir, "bootstrap.json");
  replaceFile(path, bootstrap);
  return path;
}
