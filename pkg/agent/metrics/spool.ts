import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Family } from "./exposition.ts";

export type StoredFamily = Pick<Family, "name" | "type"> & { readonly read: () => Family };

/** Keeps an application's samples in a nameless file until it is known that all of them are good. */
export class Spool {
  readonly #file: number;
  #size = 0;

  constructor(folder: string) {
    const path = join(folder, randomUUID());
    this.#file = openSync(path, "wx+", 0o600);
    unlinkSync(path);
  }

  keep(family: Family): StoredFamily {
    const json = JSON.stringify(family);
    const [position, length] = [this.#size, Buffer.byteLength(json)];
    writeFileSync(this.#file, json);
    this.#size += length;
    return { name: family.name, type: family.type, read: this.#read.bind(this, position, length) };
  }

  #read(position: number, length: number): Family {
    const bytes = Buffer.allocUnsafe(length);
    return JSON.parse(bytes.toString("utf8", 0, readSync(this.#file, bytes, 0, length, position))) as Family;
  }

  close(): void {
    closeSync(this.#file);
  }
}
