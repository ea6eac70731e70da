// Refusing callers in the TLS handshake. Envoy's network filters judge a caller only once it sends something, and
// until then let it hear a server that speaks first.
import type { MeshContext } from "../../context/mesh-context.ts";
import { NOBODY, summaryItem, tagUri } from "../../context/tables/identities.ts";
import { typed, unpacked } from "../../envoy/builders.ts";
import type { Listener, Message } from "../../envoy/types.ts";
import type { CallerMatch } from "../hooks.ts";

type FilterChain = Message<"envoy.config.listener.v3.FilterChain">;
type Matcher = Message<"envoy.type.matcher.v3.StringMatcher">;

/** One of a list in which the first that fits a caller decides. A caller that fits none is denied. */
export interface CallerRule {
  readonly allowed: boolean;
  /** All must hold. */
  readonly matches: readonly CallerMatch[];
}

/** What a match asks of a certificate: each of these must fit one of its URIs. */
export const uriConditions = ({ spiffeID, tags = {} }: CallerMatch): ({ exact: string } | { prefix: string })[] => [
  ...(spiffeID ? [spiffeID.type === "Exact" ? { exact: spiffeID.value } : { prefix: spiffeID.value }] : []),
  ...Object.keys(tags)
    .toSorted()
    .map((key) => ({ exact: tagUri(key, tags[key] ?? "") })),
];

/** A caller is admitted if any of its URIs fits any of the matchers. */
function requireUri(chain: FilterChain, matchers: readonly Matcher[]): void {
  const tls = unpacked(
    "envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
    chain.transportSocket?.typedConfig,
  );
  const validation = tls?.commonTlsContext?.combinedValidationContext?.defaultValidationContext;
  if (!validation) return;
  // An empty list would admit everyone.
  validation.matchTypedSubjectAltNames = (matchers.length > 0 ? matchers : [{ exact: NOBODY }]).map((matcher) => ({
    sanType: "URI",
    matcher,
  }));
}

/**
 * Has the chain refuse, in the TLS handshake, any caller that can fit none of the matches. It is a first sieve:
 * of a match's conditions it checks only one.
 */
export function admitOnly(
  chain: Message<"envoy.config.listener.v3.FilterChain">,
  matches: readonly CallerMatch[],
): void {
  const matchers = matches.flatMap((match) => uriConditions(match).slice(0, 1));
  if (matchers.length === matches.length) requireUri(chain, matchers);
}

// It judges a certificate by its `summaryUri`. A SPIFFE ID is judged as the summary of a certificate that has no other
// URI, except in the trust domains where that would let our own certificates past a rule about their other URIs.
const JUDGE = `
local function escape(character) return ("%%%02X"):format(character:byte()) end
function envoy_match(uri)
  local items = uri:match("^kuma://[^/]*/%?(.*)")
  if not items then
    if not uri:find("^spiffe://") or summarized[uri:match("^spiffe://([^/]*)")] then return false end
    items = uri:gsub("[^%w_.!~*'()-]", escape)
  end
  items = "&" .. items .. "&"
  for _, rule in ipairs(rules) do
    local fits = true
    for _, item in ipairs(rule) do fits = fits and items:find(item, 1, true) end
    if fits then return rule.allowed end
  end
  return false
end`;

/** No other matcher of Envoy's can say "not". All of the user's text in the script is percent-encoded. */
function scriptMatcher(rules: readonly CallerRule[], mesh: MeshContext): Matcher {
  const rows = rules.map(({ allowed, matches }) => {
    const items = matches
      .flatMap(uriConditions)
      .map((each) => ("exact" in each ? `"&${summaryItem(each.exact)}&"` : `"&${summaryItem(each.prefix)}"`));
    return `{ ${[`allowed = ${allowed}`, ...items].join(", ")} }`;
  });
  // Only `Mesh.mtls` gives a certificate several SPIFFE IDs, and its trust domain is the mesh's name.
  const deniesByTag = rules.some(({ allowed, matches }) => !allowed && matches.some(({ tags }) => tags));
  const domains = (deniesByTag ? mesh.trustDomains() : [mesh.name.toLowerCase()]).map(
    (domain) => `["${summaryItem(domain)}"] = true`,
  );
  const inlineString = `local rules = { ${rows.join(", ")} }\nlocal summarized = { ${domains.join(", ")} }${JUDGE}`;
  const typedConfig = typed("envoy.extensions.string_matcher.lua.v3.Lua", { sourceCode: { inlineString } });
  return { custom: { name: "envoy.string_matcher.lua", typedConfig } };
}

function admitOnChain(chain: FilterChain, all: readonly CallerRule[], mesh: MeshContext): void {
  const [serverName] = chain.filterChainMatch?.serverNames ?? [];
  const possible = all.filter(({ matches }) => matches.every(({ sni }) => !sni || sni.value === serverName));
  const conditionsOf = ({ matches }: CallerRule) => matches.flatMap(uriConditions);
  const catchAll = possible.findIndex((rule) => conditionsOf(rule).length === 0);
  const reached = catchAll === -1 ? possible : possible.slice(0, catchAll + 1);
  const rules = reached.slice(0, reached.findLastIndex(({ allowed }) => allowed) + 1);
  if (rules.every(({ allowed }) => allowed) && rules.some((rule) => conditionsOf(rule).length === 0)) return;

  // Ahead of every deny, a rule with one condition needs no script.
  const firstDeny = rules.findIndex(({ allowed }) => !allowed);
  const simple = rules
    .slice(0, firstDeny === -1 ? undefined : firstDeny)
    .filter((rule) => conditionsOf(rule).length === 1);
  requireUri(chain, [
    ...simple.flatMap(conditionsOf),
    ...(simple.length < rules.length ? [scriptMatcher(rules, mesh)] : []),
  ]);
}

/** Has each of the listener's mutual TLS chains refuse, in the handshake, the callers that the rules do not allow. */
export function admitByRules(listener: Listener, rules: readonly CallerRule[], mesh: MeshContext): void {
  const secured = () =>
    [...(listener.filterChains ?? []), listener.defaultFilterChain ?? {}].filter((chain) => chain.transportSocket);
  // A certificate's matchers cannot see the SNI, so each that a rule names gets chains of its own.
  const named = new Set(rules.flatMap(({ matches }) => matches.flatMap(({ sni }) => sni?.value ?? [])));
  // Envoy compares in lower case, and would take a leading dot or a star for a wildcard.
  const serverNames = [...named].filter((name) => /^[a-z\d_-][a-z\d_.-]*$/.test(name));
  for (const chain of secured())
    for (const name of serverNames)
      listener.filterChains?.push({
        ...structuredClone(chain),
        filterChainMatch: { ...chain.filterChainMatch, serverNames: [name] },
      });
  for (const chain of secured()) admitOnChain(chain, rules, mesh);
}
