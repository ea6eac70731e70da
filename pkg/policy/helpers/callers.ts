// Telling callers apart on an inbound.
import { tagUri } from "../../context/tables/identities.ts";
import { typed } from "../../envoy/builders.ts";
import { contentHash } from "../../envoy/resource.ts";
import type { HttpFilter, Listener, Message } from "../../envoy/types.ts";
import type { CallerMatch, InboundContext, Workload } from "../hooks.ts";
import { uriConditions } from "./handshake.ts";

export type MatcherPredicate = Message<"xds.type.matcher.v3.Matcher.MatcherList.Predicate">;

const TAGS_HEADER = "x-kuma-tags";

// Percent-encoded, so that a tag can neither pose as another nor make the header invalid.
const encodedTag = (text: string) =>
  text.replaceAll(/[^\w./:-]/gu, (character) => Buffer.from(character).toString("hex").replaceAll(/../g, "%$&"));
const literal = (text: string) => text.replaceAll(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** The header by which `callerFilter` knows a caller's tags, in Kuma's form: `&key=value,value&&key=value&`. */
export const callerTagsHeader = (tags: Workload["tags"]): { name: string; value: string } => ({
  name: TAGS_HEADER,
  value: Object.entries(tags)
    .map(([key, values]) => `&${encodedTag(key)}=${values.map(encodedTag).join()}&`)
    .join(""),
});

const matching = (typedConfig: ReturnType<typeof typed>, regex: string): MatcherPredicate => ({
  singlePredicate: { input: { name: "caller", typedConfig }, valueMatch: { safeRegex: { googleRe2: {}, regex } } },
});

/** Envoy wants two or more in a list. */
const joined = (how: "andMatcher" | "orMatcher", predicate: MatcherPredicate[]): MatcherPredicate | undefined =>
  predicate.length > 1 ? { [how]: { predicate } } : predicate[0];

/** Envoy joins a certificate's URIs with commas. */
const hasUri = (uri: string, whole = true) =>
  matching(
    typed("envoy.extensions.matching.common_inputs.ssl.v3.UriSanInput", {}),
    `(.*,)?${literal(uri)}${whole ? "(,.*)?" : ".*"}`,
  );

/** Holds for callers that fit all the matches, going by their certificates alone, which they cannot forge. Nothing, if every caller does. */
export function certifiedCaller(...matches: readonly CallerMatch[]): MatcherPredicate | undefined {
  const all = matches.flatMap(({ tags = {}, ...rest }) =>
    [
      callerPredicate(rest) ?? [],
      Object.keys(tags)
        .toSorted()
        .map((key) => hasUri(tagUri(key, tags[key] ?? ""))),
    ].flat(),
  );
  return joined("andMatcher", all);
}

/** What `certifiedCaller` comes to, for a caller with these URIs in its certificate and this SNI. */
export const fitsCaller = (match: CallerMatch, uris: readonly string[], serverName: string): boolean =>
  (!match.sni || match.sni.value === serverName.toLowerCase()) &&
  uriConditions(match).every((wanted) =>
    uris.some((uri) => ("exact" in wanted ? uri === wanted.exact : uri.startsWith(wanted.prefix))),
  );

/** Holds for requests whose caller fits the match. Nothing, for a match of every caller. */
export function callerPredicate({ spiffeID, sni, tags = {} }: CallerMatch): MatcherPredicate | undefined {
  const header = typed("envoy.type.matcher.v3.HttpRequestHeaderMatchInput", { headerName: TAGS_HEADER });
  const all = Object.entries(tags).map(([key, value]) =>
    matching(header, `.*&${literal(encodedTag(key))}=([^&]*,)?${literal(encodedTag(value))}[,&].*`),
  );
  if (spiffeID) all.push(hasUri(spiffeID.value, spiffeID.type === "Exact"));
  if (sni)
    all.push(
      matching(typed("envoy.extensions.matching.common_inputs.network.v3.ServerNameInput", {}), literal(sni.value)),
    );
  return joined("andMatcher", all);
}

/**
 * The filter, made to run only for callers that fit `match` and none of `except`. Its name then says which,
 * so that per-route settings never reach other callers on a listener that is still draining.
 */
export function callerFilter(
  filter: HttpFilter & { name: string },
  match: CallerMatch,
  except: readonly CallerMatch[] = [],
): HttpFilter & { name: string } {
  const wanted = callerPredicate(match);
  const predicate = joined("orMatcher", [
    ...(wanted ? [{ notMatcher: wanted }] : []),
    ...except.flatMap((other) => callerPredicate(other) ?? []),
  ]);
  if (!predicate) return filter;
  const action = {
    name: "skip",
    typedConfig: typed("envoy.extensions.filters.common.matcher.action.v3.SkipFilter", {}),
  };
  return {
    name: `${filter.name}.${contentHash(JSON.stringify(predicate))}`,
    typedConfig: typed("envoy.extensions.common.matching.v3.ExtensionWithMatcher", {
      extensionConfig: { name: filter.name, typedConfig: filter.typedConfig },
      xdsMatcher: { matcherList: { matchers: [{ predicate, onMatch: { action } }] } },
    }),
  };
}

/** Reports entries that no caller can fit: those that need TLS where there is none, and unless `byTags`, those with tags. */
export function warnOfUnmatchable(
  listener: Listener,
  { entries, warn }: Pick<InboundContext<unknown, unknown>, "entries" | "warn">,
  { byTags = false } = {},
): void {
  const hasTls = listener.filterChains?.some((chain) => chain.transportSocket);
  if (!hasTls && entries.some(({ match }) => match.spiffeID ?? match.sni))
    warn(
      "a match by spiffeID or sni fits no caller on an inbound without mutual TLS; remove it to apply the rule to all",
    );
  if (!byTags && entries.some(({ match }) => match.tags))
    warn("a from entry cannot pick callers by tags in this kind of policy, so it applies to none; use kind Mesh");
}
