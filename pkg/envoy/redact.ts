const SECRET_SOURCES = new Set(["privateKey", "password", "pkcs12", "secret"]);
const REDACTED = { inlineString: "[redacted]" };

/** A copy of an Envoy message without its private keys. */
export function redacted<T>(message: T): T {
  return JSON.parse(
    JSON.stringify(message, (key, value: unknown) => {
      if (typeof value !== "object" || value === null) return value;
      if (key === "sessionTicketKeys") return { keys: [REDACTED] };
      return SECRET_SOURCES.has(key) && ("inlineBytes" in value || "inlineString" in value) ? REDACTED : value;
    }),
  );
}
