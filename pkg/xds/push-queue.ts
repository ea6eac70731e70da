import type { Stream } from "./stream.ts";

// Sending shares each turn of the host's loop with the kernel's part of earlier writes, and with their ACKs.
// A first slice is long, so that a small change reaches every stream before the ACKs come in.
const TURN_MS = 80;
const [SHORTEST_SLICE_MS, LONGEST_SLICE_MS] = [5, 50];
// What is written in one turn is acknowledged in one turn, and that takes longer the more it holds.
const BYTES_A_SLICE = 6 * 2 ** 20;
// A large response waits in memory until its client reads it, so only so much is written ahead of the clients.
const LARGE_BYTES = 32 * 2 ** 10;
const BYTES_AHEAD = 16 * 2 ** 20;
// After this long a write no longer counts, so clients that have stopped reading do not hold up the others.
const PATIENCE_MS = 100;

/** Flushes streams in slices, so that a change for thousands of them does not hold up the host's process. */
export class PushQueue {
  // Not a set: V8 puts each new table of a long-lived one among the old objects, where garbage lingers.
  #due: Stream[] = [];
  readonly #updating: () => boolean;
  #scheduled = false;
  #bytesAhead = 0;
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
    this.#schedule();
  }

  #schedule(): void {
    if (this.#scheduled || this.#due.length === 0 || this.#bytesAhead >= BYTES_AHEAD) return;
    this.#scheduled = true;
    setImmediate(this.#drain);
  }

  readonly #drain = () => {
    if (this.#pausedAt !== undefined || !this.#updating()) this.#sendSlice();
    this.#scheduled = false;
    this.#schedule();
  };

  #sendSlice(): void {
    const now = performance.now();
    const left = (this.#pausedAt ?? Infinity) + TURN_MS - now;
    const until = now + Math.min(Math.max(left, SHORTEST_SLICE_MS), LONGEST_SLICE_MS);
    let [taken, bytes] = [0, 0];
    do {
      const stream = this.#due[taken++]!;
      stream.due = false;
      const written = stream.flush();
      if (written >= LARGE_BYTES) this.#countAhead(stream, written);
      bytes += written;
    } while (taken < this.#due.length && bytes < BYTES_A_SLICE && performance.now() < until);
    this.#due = this.#due.slice(taken);
    this.#pausedAt = this.#due.length > 0 ? performance.now() : undefined;
  }

  #countAhead(stream: Stream, bytes: number): void {
    let counted = bytes;
    const release = () => {
      clearTimeout(timer);
      this.#bytesAhead -= counted;
      counted = 0;
      this.#schedule();
    };
    const timer = setTimeout(release, PATIENCE_MS).unref();
    this.#bytesAhead += bytes;
    stream.whenWritten(release);
  }
}
