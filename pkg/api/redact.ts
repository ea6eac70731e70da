import { isObject } from "../envoy/check.ts";

export const REDACTED = "[redacted]";

const KEY_FIELD = /^(client|private)?_?key$/i;
const INLINE_FIELD = /^(inline|insecureInline)/;
// Base64 on one line, or wrapped over several if it starts as PEM does.
const ENCODED_PEM = /LS0tLS1CRUdJTi[\w+/=\s]*|[\w+/]{64,}/g;

const holdsKey = (text: string) =>
  [text, ...(text.match(ENCODED_PEM) ?? []).map((run) => Buffer.from(run, "base64").toString())].some((each) =>
    each.includes("PRIVATE KEY"),
  );

/** A copy without private keys: those written in a field for one, and those in PEM anywhere, as in a patch or a mistyped field. */
export function withoutKeys(value: unknown, inKey = false, inline = false): unknown {
  if (typeof value === "string") return inline || holdsKey(value) ? REDACTED : value;
  if (Array.isArray(value)) return value.map((item) => withoutKeys(item, inKey, inline));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([field, item]) => [
      field,
      withoutKeys(item, inKey || KEY_FIELD.test(field), inline || (inKey && INLINE_FIELD.test(field))),
    ]),
  );
}
