// One of the Secrets that the store in a cluster is made of. It holds many records, and is always replaced whole.
import { promisify } from "node:util";
import { gunzipSync, gzip } from "node:zlib";
import { z } from "zod";
import { isObject } from "../../util/plain.ts";
import type { Logger } from "../../xds/logger.ts";
import { apiObject, hasStatus, type Api } from "../kubernetes/api.ts";
import { turns, type StoreChange } from "./store.ts";

export const STORE_SECRET_TYPE = "meshloom.io/store";

const FORMAT = 1;
const DATA_KEY = "records.json.gz";
const MIB = 2 ** 20;
/** The API server takes no more than 1 MiB of data in a Secret, and the format's number is a part of that. */
const PACKED_AT_MOST = MIB - 16;
const UNPACKED_AT_MOST = 32 * MIB;

/** Each value is JSON text, which is quick to compare and which no caller can change. */
type RecordTexts = ReadonlyMap<string, string>;

const secretObject = apiObject.extend({ type: z.string(), data: z.record(z.string(), z.string()).default({}) });

type Secret = z.output<typeof secretObject>;

/** The API server answered, but with what cannot be used or cannot be added to. */
export class ContentError extends Error {}

export const changedKeys = (before: RecordTexts, after: RecordTexts): string[] =>
  [...new Set([...before.keys(), ...after.keys()])].filter((key) => before.get(key) !== after.get(key));

export const changeOf = (records: RecordTexts, key: string): StoreChange => ({
  key,
  value: records.has(key) ? JSON.parse(records.get(key)!) : undefined,
});

async function pack(name: string, records: RecordTexts): Promise<Secret["data"]> {
  const json = Buffer.from(`{${Array.from(records, ([key, text]) => `${JSON.stringify(key)}:${text}`).join(",")}}`);
  const packed = json.length > UNPACKED_AT_MOST ? undefined : await promisify(gzip)(json);
  if (!packed || packed.length > PACKED_AT_MOST)
    throw new ContentError(
      `the Secret ${name} would be over its limit of 1 MiB, or ${UNPACKED_AT_MOST / MIB} MiB before compression; keep resources in the cluster rather than in the store, or use PostgreSQL`,
    );
  return { format: btoa(String(FORMAT)), [DATA_KEY]: packed.toString("base64") };
}

function unpack({ metadata: { name }, type, data }: Secret): RecordTexts {
  if (type !== STORE_SECRET_TYPE)
    throw new ContentError(`the Secret ${name} is not of the type ${STORE_SECRET_TYPE}; give it another name`);
  const format = Number(atob(data.format ?? ""));
  if (format > FORMAT)
    throw new ContentError(`the Secret ${name} has format ${format}, and this release reads ${FORMAT}; upgrade`);
  try {
    const json = gunzipSync(Buffer.from(data[DATA_KEY] ?? "", "base64"), { maxOutputLength: UNPACKED_AT_MOST });
    const records: unknown = JSON.parse(json.toString());
    if (format === FORMAT && isObject(records))
      return new Map(Object.entries(records).map(([key, value]) => [key, JSON.stringify(value)]));
  } catch {
    // The parser's message would quote the records, which hold keys.
  }
  throw new ContentError(`the Secret ${name} is damaged; restore it from a backup`);
}

interface SecretHost {
  readonly api: Api;
  readonly namespace: string;
  readonly patienceMs: number;
  readonly logger: Logger;
  changed(changes: readonly StoreChange[]): void;
}

export class RecordSecret {
  /** As the host was last told. It is replaced, and never changed in place. */
  records: RecordTexts = new Map();
  /** Nothing, while there is no such Secret. */
  metadata: Secret["metadata"] | undefined;
  readonly name: string;
  readonly #host: SecretHost;
  readonly #collection: string;
  readonly #inTurn = turns();

  constructor(name: string, host: SecretHost) {
    this.name = name;
    this.#host = host;
    this.#collection = `/api/v1/namespaces/${encodeURIComponent(host.namespace)}/secrets`;
  }

  /**
   * Reads it, unless that is the version that we have. A watch's own copy is never used, since it may be older than
   * the answer to a write of ours, and versions have no order that a client may rely on.
   */
  catchUp(version: string | undefined, signal: AbortSignal): Promise<void> {
    return this.#inTurn(async () => {
      if (version !== this.metadata?.resourceVersion) await this.#read(signal);
    });
  }

  /** Stores what `edit` makes of the records. Whenever another replica gets in first, it is called again. */
  update(edit: (records: RecordTexts) => RecordTexts): Promise<RecordTexts> {
    return this.#inTurn(async () => {
      for (let isFresh = false; ; isFresh = true) {
        const records = edit(this.records);
        // That there is nothing to do is certain only of records that were read just now.
        if (changedKeys(this.records, records).length > 0 ? await this.#replace(records) : isFresh) return records;
        await this.#read();
      }
    });
  }

  async #read(signal?: AbortSignal): Promise<void> {
    const { api, patienceMs, logger } = this.#host;
    try {
      const secret = secretObject.parse(await api.json(`${this.#collection}/${this.name}`, { patienceMs, signal }));
      if (secret.metadata.resourceVersion !== this.metadata?.resourceVersion) this.#take(secret, unpack(secret));
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
      if (this.records.size === 0) return void (this.metadata = undefined);
      // Taking the records for deleted would replace every CA under running proxies.
      logger.error({ secret: this.name }, "a Secret of the store was deleted; writing it back from memory");
      if (!(await this.#replace(this.records, true))) await this.#read(signal);
    }
  }

  /** Returns false, having written nothing, if the Secret is no longer as we last saw it. */
  async #replace(records: RecordTexts, isNew = !this.metadata): Promise<boolean> {
    const [{ name }, { api, patienceMs }] = [this, this.#host];
    const metadata = isNew ? { name } : this.metadata;
    const body = {
      apiVersion: "v1",
      kind: "Secret",
      type: STORE_SECRET_TYPE,
      metadata,
      data: await pack(name, records),
    };
    try {
      const path = isNew ? this.#collection : `${this.#collection}/${name}`;
      const answer = await api.json(path, { method: isNew ? "POST" : "PUT", body, patienceMs });
      this.#take(secretObject.parse(answer), records);
      return true;
    } catch (error) {
      if (hasStatus(error, 409) || (!isNew && hasStatus(error, 404))) return false;
      throw error;
    }
  }

  #take({ metadata }: Secret, records: RecordTexts): void {
    const changes = changedKeys(this.records, records).map((key) => changeOf(records, key));
    [this.metadata, this.records] = [metadata, records];
    this.#host.changed(changes);
  }
}
