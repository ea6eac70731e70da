// Turns permissions into a list for Envoy's RBAC filters, in which the first entry that matches decides.
import {
  certifiedCaller,
  typed,
  type CallerMatch as Match,
  type InboundEntry,
  type Message,
} from "../../policy/index.ts";

type Matcher = Message<"xds.type.matcher.v3.Matcher">;
type Action = "Allow" | "Deny" | "AllowWithShadowDeny";

export interface Conf {
  readonly action?: Action | undefined;
  readonly allow?: readonly Match[] | undefined;
  readonly deny?: readonly Match[] | undefined;
  readonly allowWithShadowDeny?: readonly Match[] | undefined;
}

interface Decision {
  readonly name: string;
  readonly action: Action;
  /** All must hold. */
  readonly matches: readonly Match[];
}

const LISTS = [
  ["deny", "Deny"],
  ["allowWithShadowDeny", "AllowWithShadowDeny"],
  ["allow", "Allow"],
] as const;

/** With lists, a deny always wins. With `action`, the strongest entry that matches does, where no list has decided. */
function decisions(entries: readonly InboundEntry<Conf>[]): Decision[] {
  const strongestFirst = entries
    .toReversed()
    .map(({ conf, match, origin }) => ({ conf, match, name: origin?.kri ?? "default" }));
  return [
    ...LISTS.flatMap(([list, action]) =>
      strongestFirst.flatMap(({ conf, match, name }) =>
        (conf[list] ?? []).map((listed) => ({ name, action, matches: [match, listed] })),
      ),
    ),
    ...strongestFirst.flatMap(({ conf: { action }, match, name }) =>
      action ? { name, action, matches: [match] } : [],
    ),
  ];
}

const verdict = (name: string, allowed: boolean) => ({
  action: { name, typedConfig: typed("envoy.config.rbac.v3.Action", { name, action: allowed ? "ALLOW" : "DENY" }) },
});

function matcherOf(list: readonly Decision[], allows: (action: Action) => boolean): Matcher {
  const matchers: Message<"xds.type.matcher.v3.Matcher.MatcherList.FieldMatcher">[] = [];
  let onNoMatch = verdict("default", false);
  for (const { name, action, matches } of list) {
    const predicate = certifiedCaller(...matches);
    if (!predicate) {
      onNoMatch = verdict(name, allows(action));
      break;
    }
    matchers.push({ predicate, onMatch: verdict(name, allows(action)) });
  }
  return { onNoMatch, ...(matchers.length > 0 && { matcherList: { matchers } }) };
}

/** The fields that Envoy's HTTP and network RBAC filters share. With no entries, everyone is denied. */
export function rbacRules(entries: readonly InboundEntry<Conf>[]): { matcher: Matcher; shadowMatcher?: Matcher } {
  const list = decisions(entries);
  const shadowed = list.some(({ action }) => action === "AllowWithShadowDeny");
  return {
    matcher: matcherOf(list, (action) => action !== "Deny"),
    ...(shadowed && { shadowMatcher: matcherOf(list, (action) => action === "Allow") }),
  };
}

/** Whoever is allowed fits one of these. */
export function possiblyAllowed(entries: readonly InboundEntry<Conf>[]): Match[] {
  const list = decisions(entries);
  const last = list.findIndex(({ matches }) => !certifiedCaller(...matches));
  return list
    .slice(0, last === -1 ? undefined : last + 1)
    .flatMap(({ action, matches }) => (action === "Deny" ? [] : (matches.at(-1) ?? [])));
}
