// The server for Kubernetes' admission webhooks.
import type { ControlPlane } from "../../control-plane/index.ts";
import { internalsOf } from "../../control-plane/internals.ts";
import { requiredHostAndPort } from "../../envoy/bootstrap.ts";
import { certificatesIn } from "../../identity/certificates.ts";
import type { Labels } from "../../model/fields.ts";
import { configuredApi } from "../../sources/kubernetes/api.ts";
import type { Store } from "../../sources/stores/store.ts";
import { asTlsFiles, watchedTls, type TlsFiles } from "../../xds/access/tls-files.ts";
import type { Logger } from "../../xds/logger.ts";
import { listenHttp, type HttpServer } from "../listen.ts";
import { ownTls } from "./certificate.ts";
import { keepCaBundles, metadataReader } from "./cluster.ts";
import { webhookRoutes } from "./routes.ts";

interface WebhookOptions {
  /** `host:port`. */
  listen: string;
  /** The control plane's other `host:port`s, which its own certificate is for too. */
  addresses: readonly string[];
  kubeconfig: string | undefined;
  /** Without this, it makes its own CA. */
  tls: TlsFiles | undefined;
  sidecar: { image: string; xds: string | undefined; caCert: string | undefined; annotations: Labels };
  logger: Logger;
}

export interface Webhooks {
  /** What all of the control plane's ports are to serve. */
  readonly tls: TlsFiles;
  /** To be called as the store opens. */
  readonly useStore: (store: Store) => Promise<void>;
  serve(plane: ControlPlane): Promise<void>;
  close(): Promise<void>;
}

export async function prepareWebhooks(options: WebhookOptions): Promise<Webhooks> {
  const { listen, sidecar, logger } = options;
  const api = await configuredApi(options.kubeconfig);
  const closed = new AbortController();
  const service = `meshloom.${api.namespace}.svc`;
  const xds = sidecar.xds ?? `${service}:5678`;
  const hosts = new Set([
    service,
    `${service}.cluster.local`,
    `meshloom.${api.namespace}`,
    "localhost",
    "127.0.0.1",
    "::1",
  ]);
  for (const address of [listen, xds, ...options.addresses]) hosts.add(requiredHostAndPort(address).host);
  const own = options.tls ? undefined : await ownTls([...hosts], closed.signal);
  const tls = own ?? (await watchedTls(options.tls!, logger));
  const caCert = () => own?.caCert ?? sidecar.caCert ?? String(certificatesIn(tls.current.cert).at(-1));
  if (!certificatesIn(caCert())[0].ca)
    logger.warn({}, "sidecars trust only this very certificate, and will refuse its successor; give --sidecar-ca-cert");
  let server: HttpServer | undefined;

  return {
    tls: options.tls ?? asTlsFiles(tls),
    useStore: async (store) => own?.adopt(store),
    async serve(plane) {
      const [internals, read] = [internalsOf(plane), metadataReader(api)];
      const hasMesh = async (name: string) =>
        internals.store.catalog.definitions(`Mesh/${name}/${name}`).length > 0 ||
        (await read("/apis/kuma.io/v1alpha1/meshes", name)) !== undefined;
      const injector = { ...sidecar, xds, caCert, hasMesh };
      const app = webhookRoutes(internals, injector, (name) => read("/api/v1/namespaces", name));
      server = await listenHttp(app, { listen, tls, logger, what: "the webhooks", flag: "--webhooks" });
      if (own) void keepCaBundles(api, own.caCert, logger, closed.signal);
      logger.info({ webhooks: server.address }, "serving the webhooks");
    },
    async close() {
      closed.abort();
      tls.close();
      await server?.close();
      api.close();
    },
  };
}
