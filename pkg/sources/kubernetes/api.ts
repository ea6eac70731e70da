// Requests to the API server. The client library finds the server and the credentials; its own watches cannot time out.
import http from "node:http";
import https from "node:https";
import { text as textOf } from "node:stream/consumers";
import type { KubeConfig } from "@kubernetes/client-node";
import { z } from "zod";
import { errorText } from "../../model/diagnostic.ts";
import { pause } from "../../util/pause.ts";
import { tokenFileReader } from "./token-file.ts";

export const apiObject = z.looseObject({
  metadata: z.looseObject({
    name: z.string(),
    namespace: z.string().optional(),
    uid: z.string().optional(),
    resourceVersion: z.string(),
  }),
});

export type ApiObject = z.output<typeof apiObject>;

const LONGEST_RETRY_AFTER_SECONDS = 3600;

/** The API server answered, and said no. */
export class ApiError extends Error {
  readonly status: number;
  /** How long it asked to be left alone. It sheds load that way. */
  readonly retryAfterMs: number;

  constructor(status: number, message: string, retryAfterSeconds = 0) {
    super(`the API server answered ${status}: ${message}`);
    this.status = status;
    this.retryAfterMs = Math.min(retryAfterSeconds || 0, LONGEST_RETRY_AFTER_SECONDS) * 1000;
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof ApiError && statuses.includes(error.status);

/** Waits for as long as the API server asked in its refusal, if it did. */
export async function obeyRetryAfter(error: unknown, signal: AbortSignal | undefined): Promise<void> {
  if (error instanceof ApiError && error.retryAfterMs > 0) await pause(error.retryAfterMs, signal);
}

export interface Request {
  readonly method?: "POST" | "PUT" | "PATCH";
  readonly body?: unknown;
  readonly accept?: string | undefined;
  readonly signal?: AbortSignal | undefined;
  /** How long the server may say nothing. */
  readonly patienceMs: number;
}

function refusalText(body: string): string {
  try {
    return z.object({ message: z.string() }).parse(JSON.parse(body)).message;
  } catch {
    return body.trim().slice(0, 200);
  }
}

export class Api {
  readonly server: string;
  /** The pod's, or that of the kubeconfig's context. */
  readonly namespace: string;
  readonly #config: KubeConfig;
  readonly #readToken: (() => string) | undefined;
  readonly #transport: typeof http | typeof https;
  /** The library's agent serves one request. Ours keeps connections, but knows nothing of proxies. */
  readonly #agent: http.Agent | undefined;

  /** @internal The client is not installed with us, so the package's types must not mention it. */
  constructor(config: KubeConfig, readToken: (() => string) | undefined) {
    const cluster = config.getCurrentCluster();
    if (!cluster) throw new Error("it has no current context that names a cluster; run kubectl config use-context");
    this.#config = config;
    this.#readToken = readToken;
    this.server = cluster.server.replace(/\/$/, "");
    this.namespace = config.getContextObject(config.getCurrentContext())?.namespace?.trim() || "default";
    this.#transport = new URL(this.server).protocol === "http:" ? http : https;
    if (this.#transport === http && !cluster.skipTLSVerify)
      throw new Error(`${this.server} is not encrypted; use https, or set insecure-skip-tls-verify on the cluster`);
    this.#agent = cluster.proxyUrl ? undefined : new this.#transport.Agent({ keepAlive: true });
  }

  async json(path: string, request: Request): Promise<unknown> {
    return JSON.parse(await textOf(await this.#send(path, request)));
  }

  /** Resolves once the server has agreed to stream. */
  async lines(path: string, request: Request): Promise<AsyncIterable<unknown>> {
    const response = await this.#send(path, request);
    return (async function* () {
      let rest = "";
      for await (const chunk of response) {
        const lines = (rest + String(chunk)).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines) if (line !== "") yield JSON.parse(line);
      }
    })();
  }

  close(): void {
    this.#agent?.destroy();
  }

  async #send(path: string, { method, body, accept, signal, patienceMs }: Request): Promise<http.IncomingMessage> {
    const options: https.RequestOptions = {
      method,
      signal,
      timeout: patienceMs,
      headers: {
        accept: accept ?? "application/json",
        "user-agent": "meshloom",
        ...(method && { "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json" }),
      },
    };
    // Each time, since tokens and certificates are rotated.
    await this.#config.applyToHTTPSOptions(options);
    if (this.#readToken) Object.assign(options.headers ?? {}, { Authorization: `Bearer ${this.#readToken()}` });
    signal?.throwIfAborted();
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      let answer: http.IncomingMessage | undefined;
      const request = this.#transport.request(this.server + path, { ...options, agent: this.#agent ?? options.agent });
      request.on("response", (message) => resolve((answer = message.setEncoding("utf8"))));
      request.on("timeout", () =>
        (answer ?? request).destroy(new Error(`the API server has been silent for ${patienceMs / 1000} s`)),
      );
      request.on("error", reject).end(method && JSON.stringify(body));
    });
    const { statusCode = 0, headers } = response;
    if (statusCode >= 300)
      throw new ApiError(statusCode, refusalText(await textOf(response)), Number(headers["retry-after"]));
    return response;
  }
}

/** With no file: `KUBECONFIG`, else `~/.kube/config`, else the pod's service account. */
export async function configuredApi(kubeconfig: string | undefined): Promise<Api> {
  // Only this file of the library is built into the package. Its index would bring in all of its generated models.
  const { KubeConfig } = await import("@kubernetes/client-node/dist/config.js");
  const config = new KubeConfig();
  try {
    if (kubeconfig !== undefined) config.loadFromFile(kubeconfig);
    else {
      config.loadFromDefault();
      // The library's last resort is localhost:8080, which nobody asked for.
      if (config.getCurrentContext() === "loaded-context")
        throw new Error("there is none, and this is not a pod; name one with --kubeconfig or KUBECONFIG");
    }
    return new Api(config, tokenFileReader(kubeconfig, config.getCurrentUser()));
  } catch (error) {
    // A YAML error goes on to quote the file, which holds credentials.
    const [reason] = errorText(error).split("\n");
    throw new Error(`cannot use the kubeconfig${kubeconfig === undefined ? "" : ` ${kubeconfig}`}: ${reason}`, {
      cause: error,
    });
  }
}
