// The folders beside this file hold stores that release 0.1.0 wrote, each with the facts that a reader must find in it.
// Never write them again: a new format gets a new folder. Their keys and tokens guard nothing.
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { storeAt, type StoreLocation } from "../../pkg/sources/stores/location.ts";
import { outcome, securedClient } from "../support/access.ts";
import { startApi } from "../support/api.ts";
import { until } from "../support/wait.ts";

export const releasedPath = (...parts: string[]) => join(import.meta.dirname, ...parts);

/** Starts a control plane on a copy of the fixture, and checks that every kind of record in it has its effect. */
export async function expectReleasedStore(fixture: string, location: StoreLocation) {
  const { writtenAt, caCertificate, tokens } = JSON.parse(readFileSync(releasedPath(fixture, "facts.json"), "utf8"));
  // The clock is put back, so that the tokens and the CA never expire.
  vi.useFakeTimers({ toFake: ["Date"], now: new Date(writtenAt), shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const { plane, call } = await startApi({ records: storeAt(location), access: { requireTokens: true } });
  expect(plane.diagnostics().filter(({ severity }) => severity === "error")).toEqual([]);

  // No proxy has connected, so only the record can make the service ready.
  expect(plane.mesh().tls("ledger")).toMatchObject({ ready: true, strict: false });

  // The pool's first address is free, so a Service that was planned afresh would get that one.
  const { listeners } = await plane.render("default.internal");
  expect(listeners.map(({ address }) => address?.socketAddress?.address)).toEqual(["192.0.2.17", "192.0.2.17"]);

  const headers = { authorization: `Bearer ${await plane.issueToken({ operator: "reader" })}` };
  const get = async (path: string) => (await call(`GET /meshes/default/${path}`, { headers })).body;
  const { creationTime, ...timeout } = await get("meshtimeouts/slow");
  expect(timeout).toMatchObject({
    labels: { team: "books" },
    spec: { to: [{ default: { connectionTimeout: "7s" } }] },
  });
  expect(Date.parse(creationTime)).toBeLessThan(Date.parse(writtenAt));
  expect(await get("meshtrafficpermissions/all")).toMatchObject({ spec: { from: [{ default: { action: "Allow" } }] } });
  expect(await get("secrets/motto")).toMatchObject({ type: "Secret", name: "motto" });

  const as = { xds: plane.xdsAddress!, mode: "delta", node: "default.ledger" } as const;
  for (const token of [tokens.revoked, tokens.ofRevokedHolder])
    expect(await outcome({ ...as, token })).toMatchObject({ details: expect.stringContaining("revoked"), replies: 0 });
  const proxy = await securedClient({ ...as, token: tokens.valid }).follow();
  expect(proxy.held.clusters.get("ledger").connectTimeout).toBe("7s");

  proxy.subscribe("secrets", ["identity"]);
  const chain = await until(() => proxy.held.secrets.get("identity").tlsCertificate.certificateChain.inlineString);
  expect(new X509Certificate(chain).verify(new X509Certificate(caCertificate).publicKey)).toBe(true);
}
