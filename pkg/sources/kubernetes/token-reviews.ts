// Asks the API server whose a token is, at a pace that no stranger can raise.
import { z } from "zod";
import { errorText } from "../../model/diagnostic.ts";
import { POD_TOKEN_AUDIENCE } from "../../model/pod-annotations.ts";
import { turns } from "../stores/store.ts";
import { ApiError, hasStatus, type Api } from "./api.ts";
import { pause } from "../../util/pause.ts";

/** A review that does not succeed keeps its lane and its caller's address for this long. That bounds such reviews' rate. */
const PENALTY_MS = 1000;
const LANES = 16;
const WAITING_AT_ONE_ADDRESS = 256;
const PATIENCE_MS = 5000;

const answer = z.object({
  status: z.object({
    authenticated: z.boolean().optional(),
    audiences: z.array(z.string()).default([]),
    user: z
      .object({ username: z.string().default(""), extra: z.record(z.string(), z.array(z.string())).default({}) })
      .prefault({}),
  }),
});

interface ReviewedPod {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
}

interface Review {
  readonly token: string;
  /** The Pod that the token must be bound to. */
  readonly pod: ReviewedPod;
  /** The caller's IP address. */
  readonly address: string;
  /** Asked when its turn comes, by when the caller may have left, or the same token may have passed. */
  isNeeded(): boolean;
  /** Is told whether the token is that Pod's, and for us. */
  noted(isGood: boolean): void;
}

export class TokenReviews {
  readonly #api: Api;
  readonly #pause: typeof pause;
  readonly #closed = new AbortController();
  readonly #lanes = Array.from({ length: LANES }, turns);
  /** An address has one review in the lanes at a time, so a flood from it delays others very little. */
  readonly #callers = new Map<string, { waiting: number; inTurn: ReturnType<typeof turns> }>();
  #count = 0;

  constructor(api: Api, wait = pause) {
    this.#api = api;
    this.#pause = wait;
  }

  /** Resolves once the verdict is noted or is not needed. Rejects if it cannot be had now. */
  review(review: Review): Promise<void> {
    const [{ address }, { signal }] = [review, this.#closed];
    const caller = this.#callers.get(address) ?? { waiting: 0, inTurn: turns() };
    if (caller.waiting >= WAITING_AT_ONE_ADDRESS)
      return Promise.reject(new Error(`too many tokens from ${address} are waiting to be reviewed`));
    this.#callers.set(address, caller);
    caller.waiting++;
    return new Promise((resolve, reject) => {
      const ask = async () => {
        let penaltyMs = PENALTY_MS;
        try {
          const isGood = await this.#ask(review);
          review.noted(isGood);
          resolve();
          if (isGood) return;
        } catch (error) {
          const fix = hasStatus(error, 403) ? "; apply what `meshloom kubernetes` prints" : "";
          reject(new Error(`cannot have a Pod's token reviewed: ${errorText(error)}${fix}`));
          if (error instanceof ApiError) penaltyMs = Math.max(penaltyMs, error.retryAfterMs);
        }
        await this.#pause(penaltyMs, signal);
      };
      void caller.inTurn(async () => {
        if (review.isNeeded()) await this.#lanes[this.#count++ % LANES]!(ask);
        else resolve();
        if (--caller.waiting === 0) this.#callers.delete(address);
      });
    });
  }

  close(): void {
    this.#closed.abort();
  }

  async #ask({ token, pod }: Review): Promise<boolean> {
    const body = { spec: { token, audiences: [POD_TOKEN_AUDIENCE] } };
    const request = { method: "POST", body, patienceMs: PATIENCE_MS, signal: this.#closed.signal } as const;
    const { status } = answer.parse(await this.#api.json("/apis/authentication.k8s.io/v1/tokenreviews", request));
    const extra = (field: string) => status.user.extra[`authentication.kubernetes.io/pod-${field}`]?.join();
    return (
      status.authenticated === true &&
      // An authenticator that knows nothing of audiences passes a token that is for someone else.
      status.audiences.includes(POD_TOKEN_AUDIENCE) &&
      status.user.username.startsWith(`system:serviceaccount:${pod.namespace}:`) &&
      extra("name") === pod.name &&
      extra("uid") === pod.uid
    );
  }
}
