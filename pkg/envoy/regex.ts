// Envoy's RE2 reads a pattern as UTF-8 in version 1.36 and as single bytes in 1.40, so a pattern must be valid both
// ways. re2js does the parsing, but it follows Go's dialect, and the differences are dealt with here.
import { RE2JS } from "re2js";

/** Quoted text, an escape, or the opening of a named group. */
const TOKEN = /\\Q.*?(?:\\E|$)|\\x\{([\da-fA-F]+)\}|\\([0-7]{3})|\\[pP]\{\^?(\w+)\}|\\.|\(\?P?<\w+>/gs;

/** The classes that JavaScript takes for scripts, but that RE2's tables, of Unicode 15, lack. */
const NEWER_SCRIPTS =
  /^(Unknown|Garay|Gurung_Khema|Kirat_Rai|Ol_Onal|Sunuwar|Todhri|Tulu_Tigalari|Beria_Erfe|Sidetic|Tai_Yo|Tolong_Siki)$/;

/** A little under what fits in the 8 MiB that RE2 allows itself. */
const MAX_INSTRUCTIONS = 690_000;

function isUnicodeClass(name: string): boolean {
  if (/^(Any|(?!Cn|Lc)[A-Z][a-z]?)$/.test(name)) return true;
  try {
    // This throws for a name that is no script's.
    RegExp(`\\p{Script=${name}}`, "u");
    return !NEWER_SCRIPTS.test(name);
  } catch {
    return false;
  }
}

/** A pattern that re2js takes if RE2 takes this one. Throws for what only re2js would take. */
function inGoDialect(pattern: string): string {
  return pattern.replaceAll(TOKEN, (token, hex?: string, octal?: string, name?: string, offset?: number) => {
    if (Number.parseInt(hex ?? "0", 16) > 0xff || Number.parseInt(octal ?? "0", 8) > 0xff)
      throw new Error(`${token} is more than one byte`);
    if (name !== undefined && !isUnicodeClass(name)) throw new Error(`${token} is not a category or a script`);
    // RE2 lets groups share a name. Its \C, for any byte, may stand wherever \B may.
    return token.startsWith("(") ? `(?P<group${offset}>` : token === "\\C" ? "\\B" : token;
  });
}

/** An estimate from above of the instructions that RE2 needs for a set of characters, given as the ends of its ranges. */
function instructionCount({ runes }: { runes: readonly number[] }): number {
  const ranges = Math.ceil(runes.length / 2);
  return (runes.at(-1) ?? 0) < 0x80 ? Math.max(1, 2 * ranges - 1) : 8 + 2.5 * ranges;
}

// Many listeners carry the same patterns, and compiling those would be most of the cost of encoding each.
const accepted = new Set<string>();
const ACCEPTED_CHARACTERS_AT_MOST = 2 ** 22;
let acceptedCharacters = 0;

function rememberAccepted(pattern: string): void {
  acceptedCharacters += pattern.length;
  if (acceptedCharacters > ACCEPTED_CHARACTERS_AT_MOST) {
    accepted.clear();
    acceptedCharacters = pattern.length;
  }
  accepted.add(pattern);
}

/** Why Envoy's regular expression engine would refuse the pattern, if it would. */
export function regexProblem(pattern: string): string | undefined {
  if (accepted.has(pattern)) return undefined;
  try {
    const asText = inGoDialect(pattern);
    const asBytes = Buffer.from(asText).toString("latin1");
    const instructions: { runes: number[] }[] = RE2JS.compile(asText).re2().prog.inst;
    if (asBytes !== asText) RE2JS.compile(asBytes);
    const size = instructions.reduce((sum, each) => sum + instructionCount(each), 0);
    if (size > MAX_INSTRUCTIONS) return "is too large for RE2 to compile (lower its repeat counts)";
    rememberAccepted(pattern);
    return undefined;
  } catch (error) {
    return `is not an RE2 regular expression (${error instanceof Error ? error.message : String(error)})`;
  }
}
