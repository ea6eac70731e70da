import { RE2JS } from "re2js";
import type { Message, Node } from "../envoy/types.ts";
import { isObject } from "../util/plain.ts";

function matchesString(matcher: Message<"envoy.type.matcher.v3.StringMatcher">, text: string): boolean {
  if (matcher.safeRegex) return RE2JS.matches(matcher.safeRegex.regex ?? "", text);
  const folded = (value: string) => (matcher.ignoreCase ? value.toLowerCase() : value);
  if (matcher.prefix !== undefined) return folded(text).startsWith(folded(matcher.prefix));
  if (matcher.suffix !== undefined) return folded(text).endsWith(folded(matcher.suffix));
  if (matcher.contains !== undefined) return folded(text).includes(folded(matcher.contains));
  return folded(text) === folded(matcher.exact ?? "");
}

function matchesValue(matcher: Message<"envoy.type.matcher.v3.ValueMatcher">, value: unknown): boolean {
  const { stringMatch, doubleMatch, listMatch, orMatch } = matcher;
  if (stringMatch) return typeof value === "string" && matchesString(stringMatch, value);
  if (listMatch) return Array.isArray(value) && value.some((item) => matchesValue(listMatch.oneOf ?? {}, item));
  if (orMatch) return (orMatch.valueMatchers ?? []).some((option) => matchesValue(option, value));
  if (doubleMatch?.range)
    return typeof value === "number" && value >= (doubleMatch.range.start ?? 0) && value < (doubleMatch.range.end ?? 0);
  if (doubleMatch) return value === doubleMatch.exact;
  if (matcher.presentMatch !== undefined) return (value !== undefined) === matcher.presentMatch;
  return value === (matcher.boolMatch ?? null);
}

export function matchesNode(
  { nodeId, nodeMetadatas = [] }: Message<"envoy.type.matcher.v3.NodeMatcher">,
  node: Node,
): boolean {
  if (nodeId && !matchesString(nodeId, node.id ?? "")) return false;
  return nodeMetadatas.every(({ path = [], value = {} }) =>
    matchesValue(
      value,
      path.reduce<unknown>((found, { key = "" }) => (isObject(found) ? found[key] : undefined), node.metadata),
    ),
  );
}
