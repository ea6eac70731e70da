import {
  callerFilter,
  callerPredicate,
  typed,
  type CallerMatch,
  type InboundEntry,
  type Message,
} from "../../policy/index.ts";
import { kbps, type Conf, type Fault } from "./conf.ts";

const FAULT = "envoy.extensions.filters.http.fault.v3.HTTPFault";
const FILTER_NAME = "envoy.filters.http.fault";

interface Rule {
  readonly match: CallerMatch;
  readonly faults: readonly Fault[];
}

const share = (percent: number): Message<"envoy.type.v3.FractionalPercent"> => ({
  numerator: Math.round(percent * 10_000),
  denominator: "MILLION",
});

const faultConfig = ({ abort, delay, responseBandwidth: slow }: Fault) =>
  typed(FAULT, {
    abort: abort && { httpStatus: abort.httpStatus, percentage: share(abort.percentage) },
    delay: delay && { fixedDelay: delay.value, percentage: share(delay.percentage) },
    responseRateLimit: slow && { fixedLimit: { limitKbps: kbps(slow.limit) }, percentage: share(slow.percentage) },
  });

/** A filter for each of the rule's faults, which runs for every caller that fits the rule. */
const ruleFilters = ({ match, faults }: Rule) =>
  faults.map((fault, index) => ({
    filter: callerFilter(
      { name: index === 0 ? FILTER_NAME : `${FILTER_NAME}.${index}`, typedConfig: typed(FAULT, {}) },
      match,
    ),
    settings: faultConfig(fault),
  }));

/** Runs the fault, or with none, lets the request pass. */
function runFault(fault: Fault | undefined) {
  const typedConfig = fault
    ? typed("envoy.extensions.filters.http.composite.v3.ExecuteFilterAction", {
        typedConfig: { name: FILTER_NAME, typedConfig: faultConfig(fault) },
      })
    : typed("envoy.extensions.filters.common.matcher.action.v3.SkipFilter", {});
  return { action: { name: fault ? "fault" : "skip", typedConfig } };
}

/**
 * Filters that give a caller the faults of only the first rule that it fits, or else those of `rest`.
 * The nth filter picks among the rules' nth faults, so that no rule has to list those before it.
 */
function firstMatchFilters(rules: readonly Rule[], rest: readonly Fault[]) {
  const length = rules.reduce((most, { faults }) => Math.max(most, faults.length), rest.length);
  return Array.from({ length }, (_, index) => ({
    filter: {
      name: `${FILTER_NAME}.by-tags.${index}`,
      typedConfig: typed("envoy.extensions.common.matching.v3.ExtensionWithMatcher", {
        extensionConfig: {
          name: "composite",
          typedConfig: typed("envoy.extensions.filters.http.composite.v3.Composite", {}),
        },
      }),
    },
    settings: typed("envoy.extensions.common.matching.v3.ExtensionWithMatcherPerRoute", {
      xdsMatcher: {
        matcherList: {
          matchers: rules.map(({ match, faults }) => ({
            predicate: callerPredicate(match),
            onMatch: runFault(faults[index]),
          })),
        },
        onNoMatch: runFault(rest[index]),
      },
    }),
  }));
}

/** The listener's filters, each with its settings for the virtual host. */
export function faultFilters(entries: readonly InboundEntry<Conf>[]) {
  const byIdentity = new Map<string, Rule>();
  let byTags: Rule[] = [];
  let forAll: readonly Fault[] = [];
  for (const {
    match,
    conf: { http: faults },
  } of entries) {
    if (!faults) continue;
    // A match by identity adds its faults to the others, so only an equal one replaces it.
    if (match.spiffeID ?? match.sni) byIdentity.set(JSON.stringify(match), { match, faults });
    else if (Object.keys(match.tags ?? {}).length > 0) byTags.push({ match, faults });
    // The entries come weakest first, so one for all callers replaces those by tags before it.
    else [byTags, forAll] = [[], faults];
  }
  return [
    ...[...byIdentity.values()].flatMap(ruleFilters),
    ...(byTags.length > 0
      ? firstMatchFilters(byTags.toReversed(), forAll)
      : ruleFilters({ match: {}, faults: forAll })),
  ];
}
