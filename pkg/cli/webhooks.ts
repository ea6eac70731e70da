// The flags of `run` that set up the admission webhooks.
import { createRequire } from "node:module";
import { prepareWebhooks, type Webhooks } from "../api/webhooks/index.ts";
import { podSettings } from "../model/pod-annotations.ts";
import type { TlsFiles } from "../xds/access/tls-files.ts";
import type { Logger } from "../xds/logger.ts";
import { fromFile } from "./credentials.ts";
import { keyAndValue } from "./flags.ts";
import { UsageError } from "./output.ts";
import { caCertificates } from "./proxy.ts";

export interface WebhookFlags {
  xds: string;
  api?: string;
  kubernetes?: boolean;
  kubeconfig?: string;
  webhooks?: string;
  sidecarImage?: string;
  sidecarXds?: string;
  sidecarCaCert?: string;
  sidecarAnnotation?: string[];
}

const { version }: { version: string } = createRequire(import.meta.url)("../../package.json");

function defaultAnnotations(pairs: readonly string[] = []): Record<string, string> {
  const annotations = Object.fromEntries(pairs.map((pair) => keyAndValue("--sidecar-annotation", pair)));
  const [fault] = podSettings(annotations).findings;
  if (fault) throw new UsageError(`--sidecar-annotation ${fault.path?.at(-1)}: ${fault.message}`);
  return annotations;
}

export async function webhooksFromFlags(
  flags: WebhookFlags,
  tls: TlsFiles | undefined,
  logger: Logger,
): Promise<Webhooks | undefined> {
  const { webhooks: listen, kubeconfig, sidecarImage, sidecarXds, sidecarCaCert, sidecarAnnotation } = flags;
  if (listen === undefined) {
    if ((sidecarImage ?? sidecarXds ?? sidecarCaCert ?? sidecarAnnotation) === undefined) return undefined;
    throw new UsageError("the --sidecar flags have no effect by themselves; add --webhooks");
  }
  if (!flags.kubernetes) throw new UsageError("--webhooks serves a cluster; add --kubernetes");
  if (sidecarCaCert !== undefined && !tls)
    throw new UsageError("--sidecar-ca-cert is the CA of --tls-cert; give that too, or remove it");
  const sidecar = {
    image: sidecarImage ?? `meshloom:${version}`,
    xds: sidecarXds,
    caCert: sidecarCaCert && (await fromFile("--sidecar-ca-cert", sidecarCaCert, caCertificates)),
    annotations: defaultAnnotations(sidecarAnnotation),
  };
  return prepareWebhooks({ listen, addresses: [flags.xds, flags.api ?? listen], kubeconfig, tls, sidecar, logger });
}
