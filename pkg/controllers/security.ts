// What mutual TLS must remember: the CAs that we make, and which proxies are ready for TLS.
import type { Step } from "../context/snapshot.ts";
import { meshState, resourceOf } from "../context/state.ts";
import { issuers } from "../context/tables/identities.ts";
import { isTlsReady, PODS_TLS_RECORD, tlsRecordOf } from "../context/tables/tls.ts";
import { newAuthority } from "../identity/certificates.ts";
import { DATAPLANE } from "../model/kinds/dataplane.ts";
import { AUTHORITY, MESH_IDENTITY, TLS_READY } from "../model/kinds/identity.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { SECRET } from "../model/kinds/tls.ts";
import { resourceKey } from "../model/resource.ts";
import type { MeshStore } from "../sources/mesh-store.ts";
import type { StoreChange } from "../sources/stores/store.ts";
import type { Records } from "./records.ts";
import { Writer } from "./writer.ts";

export class Security {
  readonly #store: MeshStore;
  readonly #records: Records;
  readonly writer: Writer;
  /** Meshes that may lack a CA, and readiness that is yet to be written. */
  readonly #meshes = new Set<string>();
  readonly #readiness = new Map<string, StoreChange>();

  constructor(store: MeshStore, records: Records, failed: (error: unknown) => void) {
    this.#store = store;
    this.#records = records;
    this.writer = new Writer(() => this.#run(), "mutual TLS waits until its CA and readiness can be recorded", failed);
  }

  /** Resolves once what the step calls for is recorded. Nothing, if it calls for nothing. */
  follow({ changes, changed }: Step): Promise<void> | undefined {
    for (const { before, after } of changes) {
      const { kind, mesh = "" } = after ?? before ?? {};
      // A CA whose record is deleted is replaced, or its mesh would have no certificates until the next start.
      const mayLackOne = after
        ? kind === MESH.name || kind === MESH_IDENTITY.name
        : kind === AUTHORITY.name || kind === SECRET.name;
      if (kind === MESH.name || kind === MESH_IDENTITY.name) this.#dropReadinessIfPlain(mesh, PODS_TLS_RECORD.name);
      if (mayLackOne && this.#missingAuthorities(mesh).length > 0) this.#meshes.add(mesh);
    }
    // These loops cover a whole load in one turn, and most meshes have no readiness to drop.
    const hasReadiness = (mesh: string) =>
      this.#readiness.size > 0 || this.#store.snapshot.get(mesh)?.get("kinds", TLS_READY.name);
    for (const { mesh, table, key } of changed)
      if (table === "identities" && hasReadiness(mesh)) this.#dropReadinessIfPlain(mesh, key);
    for (const { after } of changes) {
      if ((after?.kind !== DATAPLANE.name && after?.kind !== TLS_READY.name) || !hasReadiness(after.mesh)) continue;
      // A record with no Dataplane at all may be for one that has yet to be loaded.
      if (resourceOf(meshState(this.#store.snapshot, after.mesh), DATAPLANE, after.name))
        this.#dropReadinessIfPlain(after.mesh, after.name);
    }
    return this.#meshes.size + this.#readiness.size > 0 ? this.writer.schedule() : undefined;
  }

  /** Whether the record of the Dataplane's readiness is missing, or is for some other identity. */
  awaits(mesh: string, name: string, identity: string): boolean {
    const state = meshState(this.#store.snapshot, mesh);
    return state.get("identities", name)?.fingerprint === identity && !isTlsReady(state, name);
  }

  /** The Dataplane's proxy has accepted its certificate and TLS listeners. Many such are written as one revision. */
  ready(mesh: string, name: string, identity: string): void {
    const record = tlsRecordOf(meshState(this.#store.snapshot, mesh), name, identity);
    const key = resourceKey({ kind: TLS_READY.name, mesh, name: record.name });
    if (this.writer.closed || this.#readiness.has(key)) return;
    this.#readiness.set(key, { key, value: { identity: record.identity } });
    void this.writer.schedule();
  }

  /** The Dataplane is gone for good. */
  forget(mesh: string, name: string): void {
    const key = resourceKey({ kind: TLS_READY.name, mesh, name });
    if (!this.#readiness.has(key) && !resourceOf(meshState(this.#store.snapshot, mesh), TLS_READY, name)) return;
    this.#readiness.set(key, { key, value: undefined });
    void this.writer.schedule();
  }

  /** Otherwise callers would use TLS at once if it came back on, before the proxy had its listener again. */
  #dropReadinessIfPlain(mesh: string, name: string): void {
    const [state, key] = [meshState(this.#store.snapshot, mesh), resourceKey({ kind: TLS_READY.name, mesh, name })];
    const isPlain = name === PODS_TLS_RECORD.name ? issuers(state).length === 0 : !state.get("identities", name);
    if (isPlain && (this.#readiness.has(key) || resourceOf(state, TLS_READY, name)))
      this.#readiness.set(key, { key, value: undefined });
  }

  #missingAuthorities(mesh: string) {
    const state = meshState(this.#store.snapshot, mesh);
    return issuers(state).flatMap(({ name, trustDomain, ca }) =>
      "generate" in ca && !resourceOf(state, AUTHORITY, name) ? { name, trustDomain, ...ca.generate } : [],
    );
  }

  async #run(): Promise<void> {
    const { store, resources } = this.#records;
    await this.#records.open();
    for (const mesh of this.#meshes) {
      for (let [next] = this.#missingAuthorities(mesh); next; [next] = this.#missingAuthorities(mesh)) {
        // If another replica gets there first, its CA is the one that comes back.
        await store.create(
          resourceKey({ kind: AUTHORITY.name, mesh, name: next.name }),
          await newAuthority(next.trustDomain, next.lifetime, next.rsaBits),
        );
        await resources.caughtUp();
        if (this.#missingAuthorities(mesh)[0]?.name === next.name)
          throw new Error("the store did not give the CA back");
      }
      this.#meshes.delete(mesh);
    }
    // One batch for each run, so that a steady stream of proxies does not keep the first of them waiting.
    if (this.#readiness.size > 0) {
      await new Promise(setImmediate);
      const batch = [...this.#readiness.values()];
      await store.write(batch);
      await resources.caughtUp();
      for (const change of batch) if (this.#readiness.get(change.key) === change) this.#readiness.delete(change.key);
    }
  }
}
