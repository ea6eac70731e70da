import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { inspect } from "node:util";
import { decodeJwt, SignJWT, UnsecuredJWT } from "jose";
import { expect, onTestFinished, test, vi } from "vitest";
import { Tokens } from "../../pkg/identity/tokens.ts";
import { folderRecords, folderStore } from "../../pkg/sources/stores/folder.ts";
import { memoryStore } from "../../pkg/sources/stores/store.ts";
import { folderWith } from "../support/folder.ts";

const [WEB, KEY, DAY] = [{ proxy: "default.web" }, "TokenKey//signing", 86_400_000];

async function opened(store = memoryStore()) {
  const tokens = new Tokens(store);
  await store.open((changes) => tokens.take(changes));
  onTestFinished(() => store.close());
  return tokens;
}

const verdict = (tokens: Tokens, token: string) =>
  tokens.verify(token).then(
    ({ proxy, operator }) => proxy ?? `operator ${operator}`,
    (error) => error.code,
  );

function skipAhead(milliseconds: number) {
  vi.setSystemTime(Date.now() + milliseconds);
  onTestFinished(() => void vi.useRealTimers());
}

test("a token names its holder, and lasts 30 days unless told", async () => {
  const tokens = await opened();
  const issued = [
    await tokens.issue(WEB),
    await tokens.issue({ operator: "proxy:default.web" }, { validForSeconds: 60 }),
  ];
  const verdicts = () => Promise.all(issued.map((token) => verdict(tokens, token)));
  expect(await verdicts()).toEqual(["default.web", "operator proxy:default.web"]);
  skipAhead(29 * DAY);
  expect(await verdicts()).toEqual(["default.web", "expired-token"]);
  skipAhead(2 * DAY);
  expect(await verdicts()).toEqual(["expired-token", "expired-token"]);
});

test("only our key, algorithm and audience are accepted, and a refusal quotes nothing", async () => {
  const store = memoryStore();
  const tokens = await opened(store);
  const good = await tokens.issue(WEB);
  const secret = Buffer.from(((await store.create(KEY, {})) as any).secret, "base64url");
  const claims = decodeJwt(good);
  const signed = (alg: string, changed = {}) =>
    new SignJWT({ ...claims, ...changed }).setProtectedHeader({ alg }).sign(secret);
  expect(await verdict(tokens, await signed("HS256"))).toBe("default.web");
  const operator = await tokens.issue({ operator: "ana" });
  for (const token of [
    "nonsense",
    good.slice(0, -1),
    `${good}A`,
    `${good.slice(0, -1)}é`,
    good.replace(/[^.]+$/, ""),
    await (await opened()).issue(WEB),
    new UnsecuredJWT(claims).encode(),
    await signed("HS512"),
    await signed("HS256", { aud: "other" }),
    await signed("HS256", { exp: undefined }),
    operator.replace(/[^.]+$/, good.split(".")[2]),
  ]) {
    const error = await tokens.verify(token).catch((thrown) => thrown);
    expect(error.code).toBe("invalid-token");
    expect(inspect(error)).not.toContain(token);
  }
});

test("revoking a token spares its holder's others; revoking a holder spares later tokens; both outlast a restart", async () => {
  const { dir } = folderWith();
  const tokens = await opened(folderStore(dir));
  const issued = await Promise.all([WEB, WEB, { operator: "default.web" }].map((holder) => tokens.issue(holder)));
  const verdicts = (by: Tokens) => Promise.all(issued.map((token) => verdict(by, token)));
  await tokens.revoke(issued[0]);
  await tokens.revoke(issued[0]);
  expect(await verdicts(tokens)).toEqual(["revoked-token", "default.web", "operator default.web"]);
  await tokens.revoke(WEB);
  issued.push(await tokens.issue(WEB));
  for (const each of [tokens, await opened(folderStore(dir))])
    expect(await verdicts(each)).toEqual(["revoked-token", "revoked-token", "operator default.web", "default.web"]);
});

test("the record of a revoked token goes once the token is long expired", async () => {
  const { dir } = folderWith();
  const tokens = await opened(folderStore(dir));
  const [short, long, last] = await Promise.all(
    [60, 1e6, 1e6].map((seconds) => tokens.issue(WEB, { validForSeconds: seconds })),
  );
  for (const token of [short, long]) await tokens.revoke(token);
  skipAhead(2 * DAY);
  await tokens.revoke(last);
  expect((await folderRecords(dir)).map(({ key }) => key).toSorted()).toEqual(
    [KEY, ...[long, last].map((token) => `RevokedToken//${decodeJwt(token).jti}`)].toSorted(),
  );
});

test("replicas that race make one key, which only its owner can read", async () => {
  const state = folderWith().path("state");
  const replicas = await Promise.all(Array.from({ length: 6 }, () => opened(folderStore(state))));
  const issued = await Promise.all(replicas.map((replica) => replica.issue(WEB)));
  for (const replica of replicas) for (const token of issued) expect(await verdict(replica, token)).toBe("default.web");
  const folder = join(state, "records");
  expect(readdirSync(folder).map((name) => statSync(join(folder, name)).mode & 0o777)).toEqual([0o600]);
});

test("deleting the key revokes every token, and a damaged key is not replaced or quoted", async () => {
  const store = memoryStore();
  const tokens = await opened(store);
  const token = await tokens.issue(WEB);
  const revoked = tokens.revocation(await tokens.verify(token), new AbortController().signal);
  expect(revoked.aborted).toBe(false);
  await store.write([{ key: KEY, value: undefined }]);
  expect([revoked.aborted, await verdict(tokens, token)]).toEqual([true, "invalid-token"]);
  await store.write([{ key: KEY, value: { secret: "hunter2" } }]);
  await expect(tokens.issue(WEB)).rejects.toThrow(/^(?!.*hunter2).*is damaged/);
});

test("bad requests are refused", async () => {
  const tokens = await opened();
  await expect(tokens.revoke(WEB)).rejects.toThrow("no token was ever issued from this store");
  await expect(tokens.issue({ proxy: "web" })).rejects.toThrow("write <mesh>.<name>");
  await expect(tokens.issue({ operator: "a\nb" })).rejects.toThrow("no spaces");
  await expect(tokens.issue({ ...WEB, operator: "ana" } as never)).rejects.toThrow("exactly one");
  for (const seconds of [0, Number.NaN, Infinity])
    await expect(tokens.issue(WEB, { validForSeconds: seconds })).rejects.toThrow("between");
  await tokens.prepare();
  await expect(tokens.revoke("nonsense")).rejects.toThrow("not one that this control plane issued");
});
