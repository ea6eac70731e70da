// Logs each change to a user's resource, with who made it and which fields differ, and each token issued or revoked.
// It names fields and never gives their values, since any of those may be a secret.
import { isDeepStrictEqual } from "node:util";
import { decodeJwt } from "jose";
import type { Records } from "../controllers/records.ts";
import { API_OWNER } from "../controllers/stored-resources.ts";
import { withKeysHidden } from "../envoy/redact.ts";
import type { TokenHolder } from "../identity/token-holder.ts";
import { revokedBy, type TokenOptions } from "../identity/tokens.ts";
import { fieldChanges } from "../inspect/field-changes.ts";
import { fieldName } from "../model/diagnostic.ts";
import { BROKEN, resourceKey, type Resource, type ResourceChange } from "../model/resource.ts";
import { PODS, REGISTERED, type Definition } from "../sources/catalog.ts";
import { CODE, type MeshStore } from "../sources/mesh-store.ts";
import type { StoreChange } from "../sources/stores/store.ts";
import { isObject } from "../util/plain.ts";
import { silentLogger, type Logger } from "../xds/logger.ts";

const LINES_A_REVISION = 100;
const FIELDS_A_LINE = 20;
const FIELD_LENGTH = 200;

interface Write {
  readonly resource: string;
  readonly before: Definition | undefined;
  readonly after: Definition | undefined;
}

const changeOf = ({ before, after }: Write) => (before ? (after ? "updated" : "deleted") : "created");

/** An invalid guard is served as a stand-in, whose name holds the guard's kind and name. */
function keyOf({ kind, mesh, name }: Resource): string {
  return kind === BROKEN ? name.replace("/", () => `/${mesh}/`) : resourceKey({ kind, mesh, name });
}

function changedFields({ before, after }: Write): { fields?: string[]; moreFields?: number } {
  const [from, to] = [before?.document.value, after?.document.value];
  if (!isObject(from) || !isObject(to)) return {};
  const paths = fieldChanges(from, to, (document) => document).map(({ path }) => path);
  const fields = paths.slice(0, FIELDS_A_LINE).map((path) => withKeysHidden(fieldName(path)).slice(0, FIELD_LENGTH));
  return { fields, ...(paths.length > fields.length && { moreFields: paths.length - fields.length }) };
}

function countsBy<Item>(items: readonly Item[], keyOfItem: (item: Item) => string): Record<string, number> {
  const counts = new Map<string, number>();
  for (const key of items.map(keyOfItem)) counts.set(key, (counts.get(key) ?? 0) + 1);
  return Object.fromEntries(counts);
}

export class WriteLog {
  readonly #store: MeshStore;
  readonly #records: Records;
  readonly #logger: Logger;
  /** By resource key, the version that the next one is compared with. */
  readonly #known = new Map<string, Definition>();
  #isOn = false;
  #revocationsUnderWay = 0;

  constructor(store: MeshStore, records: Records, logger: Logger) {
    this.#store = store;
    this.#records = records;
    this.#logger = logger;
  }

  /** What has been loaded so far is logged as one line. Without a logger, nothing is kept or compared. */
  start(): void {
    if (this.#logger === silentLogger) return;
    this.#isOn = true;
    this.#records.readers.push({ take: (changes) => this.#logRevocations(changes) });
    const loaded = this.#store.catalog.keys("").flatMap((key) => this.#follow(key) ?? []);
    const kinds = countsBy(loaded, ({ resource }) => resource.slice(0, resource.indexOf("/")));
    this.#logger.info({ revision: this.#store.revision, resources: loaded.length, kinds }, "resources loaded");
  }

  /** Call it as the commit is made, while the store still knows who asked for it. */
  logCommit(changes: readonly ResourceChange[]): void {
    if (!this.#isOn) return;
    const { revision } = this.#store;
    // What is stored is logged even if it changes nothing that is served, as when it sets a field that we ignore.
    const stored = this.#records.resources.planUnderWay?.records?.keys() ?? [];
    const keys = [...changes.map(({ before, after }) => keyOf((after ?? before)!)), ...stored];
    const writes = keys.flatMap((key) => this.#follow(key) ?? []);
    for (const write of writes.slice(0, LINES_A_REVISION)) {
      const fields = { by: this.#author(write), resource: write.resource, revision, ...changedFields(write) };
      this.#logger.info(withKeysHidden(fields), `resource ${changeOf(write)}`);
    }
    const rest = writes.slice(LINES_A_REVISION);
    if (rest.length === 0) return;
    const authors = [...new Set(rest.map((write) => this.#author(write)))];
    const by = authors.length === 1 ? authors[0] : `${authors.length} sources`;
    this.#logger.info({ by, revision, ...countsBy(rest, changeOf) }, "more resources changed");
  }

  async issueToken(holder: TokenHolder, options: TokenOptions | undefined, by = CODE): Promise<string> {
    const token = await this.#records.tokens.issue(holder, options);
    if (!this.#isOn) return token;
    const { sub, jti, exp = 0, workload } = decodeJwt(token);
    const expires = new Date(exp * 1000).toISOString();
    this.#logger.info(withKeysHidden({ by, holder: sub, workload, id: jti, expires }), "token issued");
    return token;
  }

  async revokeToken(target: string | TokenHolder): Promise<void> {
    this.#revocationsUnderWay++;
    await this.#records.tokens.revoke(target).finally(() => this.#revocationsUnderWay--);
  }

  /** They are seen in the store, since `meshloom token` and other replicas write there too. */
  #logRevocations(changes: readonly StoreChange[]): void {
    const by = this.#revocationsUnderWay > 0 ? CODE : "another process that has the store";
    for (const { key, value } of changes) {
      const revoked = value !== undefined && revokedBy(key);
      if (revoked) this.#logger.info({ by, ...revoked }, "token revoked");
    }
  }

  /** Nothing, if the user's definition is as it was. Registrations, Pods and the control plane's own records are not users'. */
  #follow(resource: string): Write | undefined {
    const definition = this.#store.catalog.definition(resource);
    const isUsers = ![PODS, REGISTERED].includes(definition?.owner ?? "") && definition?.document.value !== undefined;
    const [before, after] = [this.#known.get(resource), isUsers ? definition : undefined];
    if (after) this.#known.set(resource, after);
    else this.#known.delete(resource);
    return isDeepStrictEqual(before?.document.value, after?.document.value) ? undefined : { resource, before, after };
  }

  /** A file's resources are owned by its path. */
  #author({ resource, before, after }: Write): string {
    const [{ owner }, plan] = [(after ?? before)!, this.#records.resources.planUnderWay];
    if (plan?.by !== undefined && plan.records?.has(resource)) return plan.by;
    return owner === API_OWNER ? "the HTTP API of another replica" : owner;
  }
}
