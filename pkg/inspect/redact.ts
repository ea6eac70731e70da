import { hideKeys, holdsKey, REDACTED } from "../envoy/redact.ts";
import { isObject } from "../util/plain.ts";

const KEY_FIELD = /^(client|private)?_?key$/i;
const INLINE_FIELD = /^(inline|insecureInline)/;

/** A copy without private keys: those written in a field for one, and those anywhere else, as in a patch or a mistyped field. */
export function withoutKeys(value: unknown, inKey = false, inline = false): unknown {
  if (typeof value === "string") return inline || holdsKey(value) ? REDACTED : value;
  if (Array.isArray(value)) return value.map((item) => withoutKeys(item, inKey, inline));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([field, item]) => [
      hideKeys(field),
      withoutKeys(item, inKey || KEY_FIELD.test(field), inline || (inKey && INLINE_FIELD.test(field))),
    ]),
  );
}
