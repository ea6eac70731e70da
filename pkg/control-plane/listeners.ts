import { deepFrozen } from "../util/plain.ts";

export type Listener<Event> = (event: Event) => unknown;

/** Those who listen to one event. Unlike an `EventEmitter`, it keeps each one's faults from the others and from the emitter. */
export class Listeners<Event> {
  // Wrapped, so that a function that is added twice is two subscriptions.
  readonly #all = new Set<{ listener: Listener<Event> }>();
  readonly #failed: (error: unknown) => void;

  constructor(failed: (error: unknown) => void) {
    this.#failed = failed;
  }

  get size(): number {
    return this.#all.size;
  }

  /** Returns what removes it. */
  add(listener: Listener<Event>): () => void {
    const entry = { listener };
    this.#all.add(entry);
    return () => void this.#all.delete(entry);
  }

  /** Makes the event only if someone listens. They are called once the emitter's own work is done, so they may call back into it. */
  emit(make: () => Event): void {
    if (this.#all.size === 0) return;
    const event = deepFrozen(make());
    for (const entry of this.#all)
      Promise.resolve()
        .then(() => this.#all.has(entry) && entry.listener(event))
        .catch(this.#failed);
  }

  clear(): void {
    this.#all.clear();
  }
}
