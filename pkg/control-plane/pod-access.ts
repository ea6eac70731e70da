// Lets a proxy in on its Pod's projected token, as that Pod alone and for as long as the Pod exists.
import { createHash } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { decodeJwt } from "jose";
import { z } from "zod";
import type { PodGrant } from "../controllers/workloads/admission.ts";
import { quoted } from "../model/diagnostic.ts";
import { POD_TOKEN_AUDIENCE } from "../model/pod-annotations.ts";
import type { Pod } from "../sources/kubernetes/pods/pod.ts";
import type { Pods } from "../sources/kubernetes/pods/pods.ts";
import type { TokenReviews } from "../sources/kubernetes/token-reviews.ts";
import type { AuthVerdict, Caller } from "../xds/access/gate.ts";

/** For this long, a token that has passed is not reviewed again. */
const FRESH_MS = 60_000;
/** After that, it waits this long for the API server, and then passes on its earlier review. */
const RECHECK_MS = 1000;
const TOKENS_OF_A_POD = 4;
const TOKEN_BYTES_AT_MOST = 8192;

const serviceAccountClaims = z.object({
  aud: z.union([z.array(z.string()), z.string().transform((one) => [one])]),
  exp: z.number(),
  "kubernetes.io": z.object({ namespace: z.string(), pod: z.object({ name: z.string(), uid: z.string() }).optional() }),
});

/** What a service account's token says of itself. That can only get it refused, which spares the API server. */
function claimsIn(token: string) {
  try {
    return token.length > TOKEN_BYTES_AT_MOST ? undefined : serviceAccountClaims.safeParse(decodeJwt(token)).data;
  } catch {
    return undefined;
  }
}

/** A Pod that has proved itself. */
interface Proven {
  readonly gone: AbortController;
  /** By hash, when each of its tokens last passed. The oldest is first. */
  readonly passedAt: Map<string, number>;
}

export class PodAccess {
  readonly #pods: Pods;
  readonly #reviews: TokenReviews;
  /** By the Pod's UID. */
  readonly #proven = new Map<string, Proven>();

  constructor(pods: Pods, reviews: TokenReviews) {
    this.#pods = pods;
    this.#reviews = reviews;
    pods.on("gone", (_, { uid }) => {
      this.#proven.get(uid)?.gone.abort();
      this.#proven.delete(uid);
    });
  }

  /** Nothing, if the token is not a service account's. */
  async authenticate({ token = "", peer, signal }: Caller): Promise<AuthVerdict> {
    const claims = claimsIn(token);
    if (!claims) return undefined;
    const { namespace, pod: bound } = claims["kubernetes.io"];
    const [expires, fix] = [claims.exp * 1000, `project one into the Pod with the audience ${POD_TOKEN_AUDIENCE}`];
    if (!claims.aud.includes(POD_TOKEN_AUDIENCE)) return { refused: `the token is for another audience; ${fix}` };
    if (!bound) return { refused: `the token is not bound to a Pod; ${fix}` };
    if (expires <= Date.now()) return { refused: "the Pod's token has expired; check that its kubelet is running" };

    const find = () => [this.#pods.named(bound.name, namespace)].find((pod) => pod?.uid === bound.uid);
    // The same words whatever the reason, since a stranger is not to learn which Pods exist.
    const refused = `the token is not that of a Pod ${quoted(`${namespace}/${bound.name}`)} that exists and has a sidecar`;
    const address = peer.replace(/^\[?(?:::ffff:)?(.*?)\]?:\d+$/, "$1");
    const claimed = find();
    if (!claimed || !(await this.#passes(token, claimed, address, signal))) return { refused };
    const [pod, proven] = [find(), this.#proven.get(bound.uid)];
    if (!pod || !proven) return { refused };
    const grant: PodGrant = {
      isPod: true,
      proxy: `${pod.mesh}.${pod.name}.${pod.namespace}`,
      revoked: proven.gone.signal,
      // The Pod itself would only come back with its next token, every hour. A copy of the token is cut off.
      get expires() {
        return find()?.address === address ? undefined : expires;
      },
    };
    return grant;
  }

  async #passes(token: string, pod: Pod, address: string, signal: AbortSignal): Promise<boolean> {
    const hash = createHash("sha256").update(token).digest("base64");
    const passedAt = () => this.#proven.get(pod.uid)?.passedAt.get(hash);
    const isFresh = () => performance.now() - (passedAt() ?? -Infinity) < FRESH_MS;
    if (isFresh()) return true;
    const isNeeded = () => !signal.aborted && !isFresh();
    const noted = (isGood: boolean) => this.#note(pod, hash, isGood);
    const reviewed = this.#reviews.review({ token, pod, address, isNeeded, noted });
    if (passedAt() === undefined) await reviewed;
    // Its last stream could still be open, so letting it back in while the API server is away gives it nothing new.
    else await Promise.race([reviewed.catch(() => {}), sleep(RECHECK_MS, undefined, { ref: false })]);
    return passedAt() !== undefined;
  }

  #note({ name, namespace, uid }: Pod, hash: string, isGood: boolean): void {
    this.#proven.get(uid)?.passedAt.delete(hash);
    if (!isGood || this.#pods.named(name, namespace)?.uid !== uid) return;
    const proven: Proven = this.#proven.get(uid) ?? { gone: new AbortController(), passedAt: new Map() };
    setMaxListeners(Infinity, proven.gone.signal);
    this.#proven.set(uid, proven);
    proven.passedAt.set(hash, performance.now());
    for (const oldest of [...proven.passedAt.keys()].slice(0, -TOKENS_OF_A_POD)) proven.passedAt.delete(oldest);
  }
}
