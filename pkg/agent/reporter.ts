import { EventEmitter } from "node:events";
import type { AgentResponse, AgentState } from "../model/agent-protocol.ts";
import type { ProxyOptions } from "./bootstrap.ts";
import type { Credentials } from "./credentials.ts";
import type { Logger } from "./module.ts";
import { pause } from "../util/pause.ts";
import { openStream, type Stream } from "./stream.ts";
import { lifeSpent } from "./token.ts";

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [100, 2000];
const RENEWAL_CHECK_MS = 500;
const RENEWAL_RETRY_MS = 60_000;
/** PERMISSION_DENIED and UNAUTHENTICATED. */
const TOKEN_REFUSALS = new Set<number | undefined>([7, 16]);

/** Keeps the control plane told of the proxy's state, and renews its token. It emits each state that is confirmed. */
export class Reporter extends EventEmitter<Record<AgentState, []>> {
  readonly #proxy: ProxyOptions;
  readonly #credentials: Credentials;
  readonly #logger: Logger;
  #state: AgentState | undefined;
  #stream: Stream | undefined;
  // These are kept so that each is logged once.
  #lastProblem: string | undefined;
  #whyNotRenewed: string | undefined;

  constructor(proxy: ProxyOptions, credentials: Credentials, logger: Logger) {
    super();
    this.#proxy = proxy;
    this.#credentials = credentials;
    this.#logger = logger;
  }

  /** Nothing follows `leaving`. */
  report(state: AgentState): void {
    if (state === this.#state || this.#state === "leaving") return;
    this.#state = state;
    this.#logger.info({ state }, "the proxy's state has changed");
    this.#stream?.send({ proxy: this.#proxy.id, state });
  }

  /** Keeps a stream open until the signal aborts. */
  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.#stream?.close());
    for (let delay = 0; !signal.aborted;) {
      const wasAnswered = await this.#connect(signal);
      delay = wasAnswered ? FIRST_RETRY_MS : Math.min(Math.max(delay * 2, FIRST_RETRY_MS), LONGEST_RETRY_MS);
      // At random, so that a fleet does not return all at once.
      await pause(delay * (0.5 + Math.random() / 2), signal);
    }
  }

  /** Resolves when the stream ends, and says whether the control plane had answered on it. */
  async #connect(signal: AbortSignal): Promise<boolean> {
    const { id: proxy, xds, serverName } = this.#proxy;
    const credentials = this.#credentials;
    const { token, caCert } = credentials;
    let wasAnswered = false;
    const stream = openStream({ xds, serverName, token, caCert }, (response) => {
      wasAnswered = true;
      this.#receive(response);
    });
    this.#stream = stream;
    if (this.#state) stream.send({ proxy, state: this.#state });

    let askedAt = -Infinity;
    const renewal = setInterval(() => {
      if (lifeSpent(token) < 0.5 || performance.now() - askedAt < RENEWAL_RETRY_MS) return;
      askedAt = performance.now();
      stream.send({ proxy, renew: true });
    }, RENEWAL_CHECK_MS);
    // The server renews the token that the stream came with. Trying a new one at once also shows whether it is good.
    const closeIfOutdated = () => credentials.token !== token && stream.close();
    credentials.on("change", closeIfOutdated);

    const { status, reason } = await stream.ended;
    this.#stream = undefined;
    clearInterval(renewal);
    credentials.off("change", closeIfOutdated);
    if (signal.aborted || credentials.token !== token) return wasAnswered;
    if (reason !== this.#lastProblem)
      this.#logger.warn({ xds, reason }, "cannot report to the control plane; retrying");
    this.#lastProblem = reason;
    if (TOKEN_REFUSALS.has(status)) credentials.refuseToken(token);
    return wasAnswered;
  }

  #receive(response: AgentResponse): void {
    if (this.#lastProblem !== undefined) this.#logger.info({}, "reporting to the control plane again");
    this.#lastProblem = undefined;
    if ("confirmed" in response) {
      if (response.confirmed === this.#state) this.emit(response.confirmed);
    } else if ("token" in response) {
      this.#credentials.useToken(response.token);
      this.#logger.info({}, "renewed the token");
    } else if (response.notRenewed !== this.#whyNotRenewed) {
      this.#whyNotRenewed = response.notRenewed;
      this.#logger.warn({ reason: response.notRenewed }, "the control plane did not renew the token");
    }
  }
}
