// What a real API server cannot be made to do on demand: answer wrongly, hang, or count what it is asked.
import { UnsecuredJWT } from "jose";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { PodAccess } from "../../pkg/control-plane/pod-access.ts";
import { ApiError } from "../../pkg/sources/kubernetes/api.ts";
import { TokenReviews } from "../../pkg/sources/kubernetes/token-reviews.ts";
import { directCluster, injectedPod } from "../support/cluster.ts";
import { until } from "../support/wait.ts";

/** A pause lasts until the test ends it. */
const pauses: { ms: number; end: () => void }[] = [];
const pause = (ms: number) => new Promise<void>((end) => pauses.push({ ms, end }));
afterEach(() => {
  pauses.length = 0;
  vi.restoreAllMocks();
});

const WEB = injectedPod("web-1", "192.0.2.1");
const EXPIRES = Math.ceil(Date.now() / 1000) + 3600;
const tokenWith = (claims: object = {}, pod: object = {}) =>
  new UnsecuredJWT({
    aud: ["meshloom"],
    exp: EXPIRES,
    "kubernetes.io": { namespace: "shop", pod: { name: "web-1", uid: "uid-web-1", ...pod } },
    ...claims,
  }).encode();
const GOOD = tokenWith();
const GRANTED = { proxy: "default.web-1.shop" };
const REFUSED = { refused: expect.any(String) };

const passing = ({ name = "web-1", uid = "uid-web-1", namespace = "shop", ...rest }: any = {}) => ({
  authenticated: true,
  audiences: ["meshloom"],
  user: {
    username: `system:serviceaccount:${namespace}:default`,
    extra: { "authentication.kubernetes.io/pod-name": [name], "authentication.kubernetes.io/pod-uid": [uid] },
  },
  ...rest,
});

function start(answer: (token: string) => unknown = (token) => (token === GOOD ? passing() : { user: {} })) {
  const cluster = directCluster();
  onTestFinished(() => cluster.engine.close());
  cluster.put(WEB);
  const server = { answer, asked: 0 };
  const json = async (_: string, { body }: any) => (server.asked++, { status: await server.answer(body.spec.token) });
  const access = new PodAccess(cluster.engine.pods, new TokenReviews({ json } as any, pause));
  const present = (token: string, peer = "192.0.2.1:4000", signal = new AbortController().signal) =>
    access.authenticate({ token, peer, signal } as any) as Promise<any>;
  return { ...cluster, server, present };
}

function letAMinutePass() {
  const later = performance.now() + 61_000;
  vi.spyOn(performance, "now").mockReturnValue(later);
}

test.for([
  { audiences: undefined },
  { audiences: ["https://kubernetes.default.svc"] },
  { authenticated: false },
  { name: "web-2" },
  { uid: "uid-of-its-predecessor" },
  { namespace: "shop-2" },
  { user: { username: "system:serviceaccount:shop:default" } },
])("a review that comes back with %j is a refusal", async (difference) => {
  expect(await start(() => passing(difference)).present(GOOD)).toEqual(REFUSED);
});

test("what could not pass costs no review", async () => {
  const { present, server } = start(() => passing());
  for (const token of [
    tokenWith({ aud: "vault" }),
    tokenWith({ exp: 1 }),
    tokenWith({}, { uid: "a" }),
    tokenWith({}, { name: "a" }),
  ])
    expect(await present(token)).toEqual(REFUSED);
  for (const token of ["", "a.b.c", tokenWith({ padding: "x".repeat(8192) })])
    expect(await present(token)).toBeUndefined();
  expect(server.asked).toBe(0);
});

test("a flood from one address costs one review a second, and does not hold up a Pod", async () => {
  const { present, server } = start();
  const leaving = new AbortController();
  const flood = Array.from({ length: 300 }, (_, jti) =>
    present(tokenWith({ jti }), `192.0.2.66:${jti}`, leaving.signal),
  );
  const outcomes = Promise.allSettled(flood);
  expect(await present(GOOD)).toMatchObject(GRANTED);
  expect([server.asked, pauses.map(({ ms }) => ms)]).toEqual([2, [1000]]);
  leaving.abort();
  pauses[0].end();
  expect((await outcomes).filter(({ status }) => status === "rejected")).toHaveLength(300 - 256);
  expect(server.asked).toBe(2);
});

test("a flood from many addresses costs 16 reviews a second", async () => {
  const { present, server } = start();
  for (let jti = 0; jti < 100; jti++) void present(tokenWith({ jti }), `192.0.2.${jti}:1`);
  for (const asked of [16, 32]) {
    await until(() => pauses.length >= 16);
    expect(server.asked).toBe(asked);
    for (const { end } of pauses.splice(0)) end();
  }
});

test("a proxy's streams share one review, and a minute later there is another, which counts", async () => {
  const { present, server } = start();
  expect(await Promise.all([present(GOOD), present(GOOD), present(GOOD)])).toMatchObject([GRANTED, GRANTED, GRANTED]);
  expect(server.asked).toBe(1);
  letAMinutePass();
  server.answer = () => ({ user: {} });
  expect(await present(GOOD)).toEqual(REFUSED);
});

test.for([
  ["hangs", () => new Promise(() => {})],
  ["fails", () => Promise.reject(new ApiError(503, "starting"))],
] as const)(
  "while the API server %s, an earlier review lets the token in until its Pod is gone",
  async ([, answer]) => {
    const { present, server, remove } = start();
    await present(GOOD);
    letAMinutePass();
    server.answer = answer;
    const grant = await present(GOOD);
    expect([grant, server.asked]).toMatchObject([GRANTED, 2]);
    remove(WEB);
    expect([grant.revoked.aborted, await present(GOOD)]).toEqual([true, REFUSED]);
  },
);

test("a Pod that goes during its review is refused", async () => {
  const { present, server, remove } = start();
  server.answer = () => (remove(WEB), passing());
  expect(await present(GOOD)).toEqual(REFUSED);
});

test("a missing role is named, and Retry-After is obeyed", async () => {
  const { present } = start(() => Promise.reject(new ApiError(403, "forbidden", 7)));
  await expect(present(GOOD)).rejects.toThrow("403: forbidden; apply what `meshloom kubernetes` prints");
  expect(pauses.map(({ ms }) => ms)).toEqual([7000]);
});

test("a stream ends with its token, unless it comes from the Pod's own address", async () => {
  const { present, put } = start();
  const expiry = async (peer: string) => (await present(GOOD, peer)).expires;
  const peers = ["192.0.2.1:1", "::ffff:192.0.2.1:1", "[::ffff:192.0.2.1]:1", "192.0.2.11:1"];
  expect(await Promise.all(peers.map(expiry))).toEqual([undefined, undefined, undefined, EXPIRES * 1000]);
  put(injectedPod("web-1", "2001:db8::1"));
  expect([await expiry("2001:db8::1:80"), await expiry("2001:db8::1:80:80")]).toEqual([undefined, EXPIRES * 1000]);
});
