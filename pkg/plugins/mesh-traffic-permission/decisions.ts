// Turns permissions into a list for Envoy's RBAC filters, in which the first entry that matches decides.
import {
  certifiedCaller,
  typed,
  type CallerMatch as Match,
  type InboundEntry,
  type Message,
  type Origin,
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
  readonly origin: Origin | undefined;
  /** Where it is written, from its policy's spec. */
  readonly path: readonly (string | number)[];
  readonly action: Action;
  readonly allowed: boolean;
  /** All must hold. */
  readonly matches: readonly Match[];
}

const LISTS = [
  ["deny", "Deny"],
  ["allowWithShadowDeny", "AllowWithShadowDeny"],
  ["allow", "Allow"],
] as const;

/** With lists, a deny always wins. With `action`, the strongest entry that matches does, where no list has decided. */
export function decisions(entries: readonly InboundEntry<Conf>[]): Decision[] {
  const strongestFirst = entries.toReversed();
  const decision = (
    { origin, match, list }: InboundEntry<Conf>,
    action: Action,
    field: Decision["path"],
    listed: Match[] = [],
  ) => ({
    origin,
    path: [list, origin?.index ?? 0, ...field],
    action,
    allowed: action !== "Deny",
    matches: [match, ...listed],
  });
  return [
    ...LISTS.flatMap(([field, action]) =>
      strongestFirst.flatMap((entry) =>
        (entry.conf[field] ?? []).map((listed, index) => decision(entry, action, ["default", field, index], [listed])),
      ),
    ),
    ...strongestFirst.flatMap((entry) => (entry.conf.action ? decision(entry, entry.conf.action, []) : [])),
  ];
}

const verdict = (name: string, allowed: boolean) => ({
  action: { name, typedConfig: typed("envoy.config.rbac.v3.Action", { name, action: allowed ? "ALLOW" : "DENY" }) },
});

function matcherOf(list: readonly Decision[], allows: (action: Action) => boolean): Matcher {
  const matchers: Message<"xds.type.matcher.v3.Matcher.MatcherList.FieldMatcher">[] = [];
  let onNoMatch = verdict("default", false);
  for (const { origin, action, matches } of list) {
    const name = origin?.kri ?? "default";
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
