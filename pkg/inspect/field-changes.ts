import { isDeepStrictEqual } from "node:util";
import { redacted } from "../envoy/redact.ts";
import type { Path } from "../model/diagnostic.ts";
import { isObject } from "../util/plain.ts";

/** `from` is absent for what was added, and `to` for what was removed. */
interface FieldChange {
  path: Path;
  from?: unknown;
  to?: unknown;
}

/** A value, and the same with its private keys redacted. */
type Pair = readonly [real: unknown, shown: unknown];

const child = (pair: Pair, key: string | number): Pair => {
  const at = (value: unknown) => (typeof value === "object" && value !== null ? Reflect.get(value, key) : undefined);
  return [at(pair[0]), at(pair[1])];
};

const ABSENT: Pair = [undefined, undefined];

/** Equal items at the end are set aside, so that one insertion does not change everything after it. */
function listChanges(from: Pair, to: Pair, fromLength: number, toLength: number, path: Path): FieldChange[] {
  let tail = 0;
  const same = (a: number, b: number) => isDeepStrictEqual(child(from, a)[0], child(to, b)[0]);
  while (tail < Math.min(fromLength, toLength) && same(fromLength - tail - 1, toLength - tail - 1)) tail++;
  return Array.from({ length: Math.max(fromLength, toLength) - tail }, (_, index) =>
    changes(
      index < fromLength - tail ? child(from, index) : ABSENT,
      index < toLength - tail ? child(to, index) : ABSENT,
      [...path, index],
    ),
  ).flat();
}

function changes(from: Pair, to: Pair, path: Path): FieldChange[] {
  if (isDeepStrictEqual(from[0], to[0])) return [];
  const [a, b] = [from[1], to[1]];
  const inner =
    Array.isArray(a) && Array.isArray(b)
      ? listChanges(from, to, a.length, b.length, path)
      : isObject(a) && isObject(b)
        ? Object.keys({ ...a, ...b })
            .toSorted()
            .flatMap((key) => changes(child(from, key), child(to, key), [...path, key]))
        : [];
  return inner.length > 0 ? inner : [{ path, ...(a !== undefined && { from: a }), ...(b !== undefined && { to: b }) }];
}

/** Where two Envoy messages differ. A private key that changed is listed, but with neither of its values. */
export const fieldChanges = (from: object, to: object, redact: (message: object) => object = redacted): FieldChange[] =>
  changes([from, redact(from)], [to, redact(to)], []);
