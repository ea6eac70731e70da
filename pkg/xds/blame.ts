// Envoy applies a batch one resource at a time when it says this, and lists only those that failed.
const PARTIAL = /^Error adding\/updating (?:cluster|listener)\(s\) /;
const NAME_CHARACTER = /[\w.~/-]/;

function mentions(message: string, name: string, partial: boolean): boolean {
  if (partial) return [`(s) ${name}: `, `, ${name}: `, `\n${name}: `].some((form) => message.includes(form));
  for (let at = message.indexOf(name); at !== -1; at = message.indexOf(name, at + 1)) {
    if (!NAME_CHARACTER.test(message[at - 1] ?? " ") && !NAME_CHARACTER.test(message[at + name.length] ?? " "))
      return true;
  }
  return false;
}

/** Which of a response's resources a NACK's text names, if any, and whether the client applied the others. */
export function blame(message: string, candidates: readonly string[]): { names?: string[]; restApplied: boolean } {
  const partial = PARTIAL.test(message);
  const names = candidates.filter((name) => name !== "" && mentions(message, name, partial));
  return names.length > 0 ? { names, restApplied: partial } : { restApplied: false };
}
