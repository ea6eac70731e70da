// Cuts a message down to an allow-list, and notes what that loses.
import { isObject } from "../../util/plain.ts";

/** Something in Envoy's configuration that gRPC does not do. */
export interface Loss {
  /** Envoy's name for it. */
  readonly field: string;
  readonly value: unknown;
  /** What happens instead, if it is not just left out. */
  readonly outcome?: string | undefined;
}

/** A field is kept whole, kept in part, or dropped with no loss since gRPC gets the same some other way. Any other is lost. */
type Allowed<T> = {
  readonly [Field in keyof T]?:
    | "keep"
    | "drop"
    | (NonNullable<T[Field]> extends readonly (infer Item)[] ? Allowed<Item> : Allowed<NonNullable<T[Field]>>);
};

export class Losses {
  readonly all: Loss[] = [];

  add(field: string, value: unknown, outcome?: string): void {
    this.all.push({ field, value, outcome });
  }

  /** The allowed part of a message. */
  kept<T extends object>(message: T, allowed: NoInfer<Allowed<T>>): T {
    return this.#kept(message, allowed) as T;
  }

  #kept(value: unknown, allowed: object): unknown {
    if (Array.isArray(value)) return value.map((item) => this.#kept(item, allowed));
    if (!isObject(value)) return value;
    const result: Record<string, unknown> = {};
    for (const [field, inner] of Object.entries(value)) {
      const rule: unknown = Object.hasOwn(allowed, field) ? Reflect.get(allowed, field) : undefined;
      if (inner === undefined || rule === "drop" || field === "@type") continue;
      if (rule === "keep") result[field] = inner;
      else if (isObject(rule)) result[field] = this.#kept(inner, rule);
      else this.add(field, inner);
    }
    return result;
  }
}

/** Whether the message sets nothing but these fields. */
export const hasOnly = <T extends object>(message: T, fields: readonly (keyof T)[]): boolean =>
  Object.keys(message).every((field) => field === "@type" || fields.includes(field as keyof T));
