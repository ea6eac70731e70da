// Envoy answers 403 to a request that offers an upgrade which is not configured. HTTP has a server ignore the offer.
import { httpManagers } from "../../envoy/builders.ts";
import type { Listener } from "../../envoy/types.ts";
import { sameItems } from "../../util/lists.ts";

const eitherCase = (letter: string) =>
  /[a-z]/.test(letter) ? letter + letter.toUpperCase() : letter.replace(/[^\w]/, "\\$&");

/**
 * Matches the start of any text that is none of the words, which RE2 has no shorter way to say. It is kept to ASCII
 * so that for "websocket" it stays under the program size that Envoy allows by default.
 */
function noneOf(words: readonly string[]): string {
  const letters = [...new Set(words.flatMap((word) => word[0] ?? []))];
  const after = (letter: string) => words.flatMap((word) => (word[0] === letter ? word.slice(1) : []));
  const branches = [
    `[^${letters.map(eitherCase).join("")}[:^ascii:]]`,
    ...(words.includes("") ? [] : ["$"]),
    ...letters.map((letter) => `[${eitherCase(letter)}]${noneOf(after(letter))}`),
  ];
  return `(?:${branches.join("|")})`;
}

const WEBSOCKET = "websocket";
const NOT_WEBSOCKET = noneOf([WEBSOCKET]);

/** Call it after the plugins have run, since one may have configured a further upgrade. */
export function ignoreOtherUpgrades(listener: Listener): void {
  for (const manager of httpManagers(listener)) {
    const configured = (manager.upgradeConfigs ?? []).map(({ upgradeType = "" }) => upgradeType.toLowerCase());
    const others = sameItems(configured, [WEBSOCKET]) ? NOT_WEBSOCKET : noneOf(configured);
    (manager.httpProtocolOptions ??= {}).ignoreHttp11Upgrade ??= [{ safeRegex: { regex: `${others}.*` } }];
  }
}
