// Envoy applies a batch one resource at a time when it says this, and lists only those that failed.
export const isItemised = (message = ""): boolean => /^Error adding\/updating (?:cluster|listener)\(s\) /.test(message);

const NAME_CHARACTER = /[\w.~/-]/;

function mentions(message: string, name: string, itemised: boolean): boolean {
  if (itemised) return [`(s) ${name}: `, `, ${name}: `, `\n${name}: `].some((form) => message.includes(form));
  for (let at = message.indexOf(name); at !== -1; at = message.indexOf(name, at + 1)) {
    if (!NAME_CHARACTER.test(message[at - 1] ?? " ") && !NAME_CHARACTER.test(message[at + name.length] ?? " "))
      return true;
  }
  return false;
}

/**
 * Which of the candidates a NACK's text names. If it is `itemised`, the client applied all the others.
 * Otherwise this is a guess, since a name may also be a word.
 */
export function blame(message: string, candidates: readonly string[]): { names: string[]; itemised: boolean } {
  const itemised = isItemised(message);
  return { names: candidates.filter((name) => name !== "" && mentions(message, name, itemised)), itemised };
}

/** The one rejection that time alone may cure. */
export const isBusyPort = (message = ""): boolean => /cannot bind|address already in use/i.test(message);
