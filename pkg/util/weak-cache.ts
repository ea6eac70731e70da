/** Gives everyone who asks for a key the same object, for as long as any of them still has it. */
export class WeakCache<T extends object> {
  readonly #known = new Map<string, WeakRef<T>>();
  readonly #collected = new FinalizationRegistry<string>(
    (key) => this.#known.get(key)?.deref() ?? this.#known.delete(key),
  );

  get(key: string, make: () => T): T {
    let value = this.#known.get(key)?.deref();
    if (!value) {
      this.#known.set(key, new WeakRef((value = make())));
      this.#collected.register(value, key);
    }
    return value;
  }
}
