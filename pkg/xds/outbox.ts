import type { Stream } from "./stream.ts";

// Sending shares each turn of the host's loop with the kernel's part of earlier writes, and with their ACKs.
// A first slice is long, so that a small change reaches every stream before the ACKs come in.
const TURN_MS = 40;
const [SHORTEST_SLICE_MS, LONGEST_SLICE_MS] = [5, 30];
// What is written in one turn is acknowledged in one turn, and that takes longer the more it holds.
const BYTES_A_SLICE = 6 * 2 ** 20;

/** Flushes streams in slices, so that a change for thousands of them does not hold up the host's process. */
export class Outbox {
  // Not a set: V8 puts each new table of a long-lived one among the old objects, where garbage lingers.
  #due: Stream[] = [];
  #prepared: Stream[] = [];
  readonly #updating: () => boolean;
  #draining = false;
  /** When the last slice ended, if it left some for the next. */
  #pausedAt: number | undefined;

  /** While `updating`, more streams are about to be due for the same change. */
  constructor(updating: () => boolean) {
    this.#updating = updating;
  }

  add(stream: Stream): void {
    if (stream.due) return;
    stream.due = true;
    this.#due.push(stream);
    if (this.#draining) return;
    this.#draining = true;
    setImmediate(this.#drain);
  }

  readonly #drain = () => {
    const now = performance.now();
    const left = (this.#pausedAt ?? Infinity) + TURN_MS - now;
    const until = now + Math.min(Math.max(left, SHORTEST_SLICE_MS), LONGEST_SLICE_MS);
    // Responses are made while their streams are fresh in the processor's cache, and written together.
    const gathering = this.#pausedAt === undefined && this.#updating();
    let [taken, written, bytes] = [0, 0, 0];
    do {
      if (!gathering && written < this.#prepared.length) bytes += this.#prepared[written++]!.write();
      else {
        const stream = this.#due[taken++];
        if (!stream) break;
        stream.due = false;
        if (stream.prepare()) this.#prepared.push(stream);
      }
    } while (bytes < BYTES_A_SLICE && performance.now() < until);
    this.#due = this.#due.slice(taken);
    this.#prepared = this.#prepared.slice(written);
    this.#draining = this.#due.length + this.#prepared.length > 0;
    this.#pausedAt = this.#draining && !gathering ? performance.now() : undefined;
    if (this.#draining) setImmediate(this.#drain);
  };
}
