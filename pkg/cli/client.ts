// Calls a running control plane's HTTP API.
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import { text } from "node:stream/consumers";
import type { ApiKind } from "../api/kinds.ts";
import { MAX_BODY_BYTES, MAX_PAGE_SIZE, MAX_WAIT_SECONDS } from "../api/limits.ts";
import type { Page } from "../api/pages.ts";
import { hostAndPort } from "../envoy/bootstrap.ts";
import { errorText, quoted, type Diagnostic } from "../model/diagnostic.ts";
import { suggestion } from "../model/nearest.ts";
import { isLoopback } from "../xds/access/loopback.ts";
import { fromFile, tokenIn } from "./credentials.ts";
import { UsageError } from "./output.ts";

export interface ClientOptions {
  api: string;
  tokenFile?: string;
  caCert?: string;
}

type Query = Record<string, string | number | readonly string[] | undefined>;

interface ErrorBody {
  detail?: string;
  diagnostics?: Diagnostic[];
  nack?: { sources: string[] };
}

/** The control plane answered with an error. */
export class Refusal extends Error {
  readonly body: ErrorBody;

  constructor(status: number | undefined, body: ErrorBody) {
    super(`${body.detail ?? `the API answered ${status}`}${status === 401 ? " (--token-file takes it)" : ""}`);
    this.body = body;
  }
}

const PATIENCE_SECONDS = 60;

/** Each part stays one segment. A URL would take `..` as a step up, even if it were escaped. */
export const pathOf = (...parts: (string | number)[]): string =>
  parts
    .map((part) => {
      if (/^\.{0,2}$/.test(String(part))) throw new UsageError(`${quoted(part)} is not a name`);
      return `/${encodeURIComponent(part)}`;
    })
    .join("");

export class Client {
  readonly #options: ClientOptions;
  readonly #base: string;
  #credentials: Promise<[string | undefined, string | undefined]> | undefined;

  constructor(options: ClientOptions) {
    const { api, caCert } = options;
    // Leaving this machine in the clear takes an explicit http://.
    const scheme = isLoopback(api) && caCert === undefined ? "http" : "https";
    this.#options = options;
    this.#base = hostAndPort(api) ? `${scheme}://${api}` : api.replace(/\/+$/, "");
    if (caCert !== undefined && this.#base.startsWith("http:"))
      throw new UsageError("--ca-cert has no effect on an http:// address; write https://");
  }

  get<Result>(path: string, query: Query = {}): Promise<Result> {
    return this.#call("GET", path, query);
  }

  post<Result>(path: string, body: unknown): Promise<Result> {
    return this.#call("POST", path, {}, JSON.stringify(body));
  }

  /** Every page of a list. */
  async all<Item>(path: string): Promise<Item[]> {
    const items: Item[] = [];
    for (;;) {
      const page = await this.get<Page<Item>>(path, { size: MAX_PAGE_SIZE, offset: items.length });
      items.push(...page.items);
      if (!page.next) return items;
    }
  }

  async diagnostics(): Promise<Diagnostic[]> {
    return (await this.get<{ diagnostics: Diagnostic[] }>("/_diagnostics")).diagnostics;
  }

  /** By its name, its plural or its short name, in any case. */
  async kind(written: string): Promise<ApiKind> {
    const { resources: kinds } = await this.get<{ resources: ApiKind[] }>("/_resources");
    const plain = (name = "") => name.toLowerCase().replaceAll("-", "");
    const found = kinds.find(({ name, path, shortName = name }) =>
      [name, path, shortName].map(plain).includes(plain(written)),
    );
    if (found) return found;
    const paths = kinds.map(({ path }) => path);
    throw new UsageError(
      `${quoted(written)} is not a kind; ${suggestion(written, paths, `write one of ${paths.join(", ")}`)}`,
    );
  }

  async #call<Result>(method: string, path: string, query: Query, body?: string): Promise<Result> {
    if (Buffer.byteLength(body ?? "") > MAX_BODY_BYTES)
      throw new Error(`the resources are larger than ${MAX_BODY_BYTES / 2 ** 20} MiB; send them in parts`);
    const { tokenFile, caCert } = this.#options;
    const [token, ca] = await (this.#credentials ??= Promise.all([
      tokenFile === undefined ? undefined : tokenIn(tokenFile),
      caCert === undefined ? undefined : fromFile("--ca-cert", caCert, (pem) => pem),
    ]));
    const url = new URL(this.#base + path);
    for (const [name, values] of Object.entries(query))
      for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    const seconds = PATIENCE_SECONDS + (query.timeout === undefined ? 0 : MAX_WAIT_SECONDS);
    const request = url.protocol === "https:" ? httpsRequest : httpRequest;

    let response: IncomingMessage;
    let answer: string;
    try {
      response = await new Promise((resolve, reject) => {
        const signal = AbortSignal.timeout(seconds * 1000);
        request(url, { method, headers, ca, signal, agent: false }, resolve).on("error", reject).end(body);
      });
      answer = await text(response);
    } catch (error) {
      const fix = "check that `meshloom run` is running, and check --api and, if it serves TLS, --ca-cert";
      throw new Error(`no answer from ${this.#base}: ${errorText(error).trim()}; ${fix}`, { cause: error });
    }
    if (!response.headers["content-type"]?.includes("json"))
      throw new Error(`${this.#base} answered ${response.statusCode}, but not as Meshloom's API would; check --api`);
    if (response.statusCode !== 200) throw new Refusal(response.statusCode, JSON.parse(answer));
    return JSON.parse(answer);
  }
}

/** For a command that takes `--api` in place of `-f`. Files go before an address that is only in the environment. */
export function clientFor({ api, file, ...options }: Partial<ClientOptions> & { file?: string[] }): Client | undefined {
  if (api === undefined || (file && api === process.env.MESHLOOM_API)) return undefined;
  if (file) throw new UsageError("--api takes the place of -f; give one of them");
  return new Client({ ...options, api });
}
