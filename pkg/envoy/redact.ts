// The one place that recognises a private key, whichever field it was typed in. All that we print or answer goes through it.
const HIDDEN = "[key material]";

/** What is shown in place of a whole field that holds a key. */
export const REDACTED = "[redacted]";
/** The same, for a field that is base64. */
export const REDACTED_BYTES = btoa(REDACTED);

/** What parts the lines of a key: white space, or its escapes in JSON, in `printable` text or in a URI. */
const BREAK = String.raw`(?:\s|\\+(?:[nrt]|x0[9ad])|%0[ad]|%20)+`;
const BREAKS = new RegExp(BREAK, "gi");
// A key that was cut short has no END line, and is taken to go on for as long as there is base64.
const PEM_KEY = new RegExp(
  String.raw`-----BEGIN[ A-Z]{0,20} PRIVATE KEY-----(?:(?:(?!-----)[^])*-----END[ A-Z]{0,32}-----|(?:(?:${BREAK})?[\w+/=]+)*)`,
  "g",
);
// A short last line is taken along only if it ends the value, since otherwise it may be the next word of a sentence.
const BASE64_LINES = new RegExp(
  String.raw`[\w+/=%]{24,}(?:${BREAK}[\w+/=%]{24,})*(?:${BREAK}[\w+/=]+(?=["'\\\r\n]|$))?`,
  "g",
);
const KEY_IN_BASE64 = new RegExp(
  [
    // "PRIVATE KEY", at each of the three offsets that it can have.
    "UFJJVkFURSBLRV|BSSVZBVEUgS0VZ|QUklWQVRFIEtFW",
    // The DER of PKCS #8, PKCS #1 and SEC 1 starts with a sequence and a version. Its length takes one to three bytes.
    "M[C-H][A-Za-z\\d]CAQ(?:Aw|EE)|MI[GH].AgE(?:AM|BB)|MII...IBA[AD]",
    // "openssh-key-v1".
    "b3BlbnNzaC1rZXktdjE",
  ].join("|"),
);

/** The text with a marker in place of each private key, whether that is PEM, PEM in base64, or PEM's body alone. */
export const hideKeys = (text: string): string =>
  text
    .replaceAll(PEM_KEY, HIDDEN)
    .replaceAll(BASE64_LINES, (lines) => (KEY_IN_BASE64.test(lines.replaceAll(BREAKS, "")) ? HIDDEN : lines));

export const holdsKey = (text: string): boolean => hideKeys(text) !== text;

// Shorter runs would blot out a message's ordinary words.
const QUOTED_AT_LEAST = 6;

/** The text without what it quotes of some data, which is given in base64. Protobuf quotes other bytes in octal. */
export function hideQuotes(text: string, base64: string): string {
  const hidden = new Uint8Array(text.length);
  for (const form of [base64, Buffer.from(base64, "base64").toString().trim()]) {
    const length = Math.min(QUOTED_AT_LEAST, form.length);
    const runs = new Map(Array.from(hidden, (_, at) => [text.slice(at, at + length), false]));
    for (let at = 0; at + length <= form.length; at++) {
      const run = form.slice(at, at + length);
      if (runs.has(run)) runs.set(run, true);
    }
    for (let at = 0; at < text.length; at++) if (runs.get(text.slice(at, at + length))) hidden.fill(1, at, at + length);
  }
  return text
    .replaceAll(/\S+/g, (word, at: number) =>
      hidden.subarray(at, at + word.length).includes(1) || /\\[0-3][0-7]{2}/.test(word) ? "[Secret]" : word,
    )
    .replaceAll(/\[Secret](\s+\[Secret])+/g, "[Secret]");
}

/** A copy of some JSON data, with `hideKeys` applied to its text and to the names of its fields. */
export function withKeysHidden<T>(data: T): T;
export function withKeysHidden(data: unknown): unknown {
  if (typeof data === "string") return hideKeys(data);
  if (typeof data !== "object" || data === null) return data;
  if (Array.isArray(data)) return data.map(withKeysHidden);
  return Object.fromEntries(Object.entries(data).map(([field, value]) => [hideKeys(field), withKeysHidden(value)]));
}

const SECRET_SOURCES = new Set(["privateKey", "password", "pkcs12", "secret"]);
const REDACTED_SOURCE = { inlineString: REDACTED };

/** A copy of an Envoy message without its private keys. */
export function redacted<T>(message: T): T {
  return JSON.parse(
    JSON.stringify(withKeysHidden(message), (key, value: unknown) => {
      if (typeof value !== "object" || value === null) return value;
      if (key === "sessionTicketKeys") return { keys: [REDACTED_SOURCE] };
      return SECRET_SOURCES.has(key) && ("inlineBytes" in value || "inlineString" in value) ? REDACTED_SOURCE : value;
    }),
  );
}
