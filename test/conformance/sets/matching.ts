// Kuma's cases for which policies apply, in what order, and what they merge into.
import assert from "node:assert/strict";
import { join } from "node:path";
import { refersTo } from "../../../pkg/model/references.ts";
import { LABELS } from "../../../pkg/model/resource.ts";
import { byResourceOrder } from "../../../pkg/policy/match/rules.ts";
import { selectionMiss } from "../../../pkg/policy/match/select.ts";
import { judged, type Suite } from "../case.ts";
import { assertAlike, assertTable, deepEntries } from "../kuma/compare.ts";
import { caseNames, described, parsedLeniently, pluginFor, registry, variants } from "../kuma/files.ts";
import {
  assertFromRules,
  assertInboundRules,
  assertResourceRules,
  assertToRules,
  mergedConf,
  ROUTE,
  setOf,
} from "../kuma/rules.ts";

const selecting = (policies, dataplane, inbound?) =>
  policies.filter((policy) => selectionMiss(policy, dataplane, inbound) === undefined);

const marked = ({ kind, policies }) =>
  setOf(
    kind,
    policies.filter(({ name }) => name.startsWith("matched-for-rules-")),
  );

/** A set ranks its policies, so they are made equal in all but their display names, which then give the file's order. */
function inFileOrder({ kind, policies }) {
  const renamed = policies.map((policy, index) => {
    const { [LABELS.origin]: _, [LABELS.role]: __, ...labels } = policy.labels;
    const { targetRef, ...spec } = policy.spec;
    return {
      ...policy,
      labels: { ...labels, [LABELS.displayName]: String(policies.length - index).padStart(6, "0") },
      spec: targetRef?.kind === ROUTE ? policy.spec : spec,
    };
  });
  return setOf(kind, renamed);
}

function matchPolicies({ kind, policies, routes, dataplane }, expected) {
  // A policy aimed at a route is in every proxy's set, and takes effect where that route does.
  const inEffect = (policy) =>
    policy.spec.targetRef?.kind !== ROUTE ||
    selecting(routes, dataplane).some((route) => refersTo(policy.spec.targetRef, policy, route));
  // Names repeat within a case, so the reference tells such policies apart.
  const identity = ({ name, spec }) => ({ name, targetRef: spec.targetRef });
  const ours = setOf(kind, selecting(policies, dataplane)).policies.filter(inEffect);
  assertAlike(ours.map(identity), expected.items?.map(identity), "policies");
}

function matchFrom({ kind, policies, dataplane, ignored }, { Rules, InboundRules }) {
  const others = new Set(Object.keys({ ...Rules, ...InboundRules }));
  for (const inbound of dataplane.spec.inbounds) {
    const socket = `${inbound.address}:${inbound.port}`;
    const set = setOf(kind, selecting(policies, dataplane, inbound));
    assertFromRules(set, Rules?.[socket], `Rules of ${socket}`);
    assertInboundRules(set, InboundRules?.[socket], `InboundRules of ${socket}`);
    others.delete(socket);
  }
  const needs = [...others].map((socket) => {
    const defines = ({ value }) =>
      deepEntries(value).some(([key, port]) => key === "port" && socket.endsWith(`:${port}`));
    return ignored.find(defines) ?? assert.fail(`the Dataplane has no inbound ${socket}`);
  });
  return needs.length > 0 ? described(needs) : undefined;
}

const CHECKS = {
  "match-policies": matchPolicies,
  "match-dataplane-kind": matchPolicies,
  "match-from": matchFrom,
  "match-to"({ kind, policies, routes, dataplane, resources }, expected) {
    const set = setOf(kind, selecting(policies, dataplane));
    assertToRules(set, selecting(routes, dataplane), expected.Rules);
    assertResourceRules(set, resources, expected.ResourceRules);
  },
  "merge-from"(input, { Rules, InboundRules }) {
    assertFromRules(inFileOrder(input), Rules?.["127.0.0.1:80"], "Rules");
    assertInboundRules(setOf(input.kind, input.policies), InboundRules?.["127.0.0.1:80"], "InboundRules");
  },
  "merge-to"(input, expected) {
    assertToRules(inFileOrder(input), input.routes, expected.Rules);
    assertResourceRules(setOf(input.kind, input.policies), input.resources, expected.ResourceRules);
  },
  "merge-single"(input, expected) {
    const set = inFileOrder(input);
    assertTable(expected.Rules, [], () => mergedConf(set, "proxy", set.proxyEntries()), "Rules");
  },
  "inbound-rules": (input, expected) => assertInboundRules(marked(input), expected.rules, "rules"),
  "outbound-sort"(input, expected) {
    const entries = marked(input).to.toSorted(byResourceOrder);
    assertAlike(
      entries.map(({ origin, conf }) => [origin.name, origin.index, conf]),
      expected?.map(({ Meta, RuleIndex, Entry }) => [Meta.name, RuleIndex, Entry.default]),
      "entries",
    );
  },
  "outbound-rules": (input, expected) => assertResourceRules(marked(input), input.resources, expected),
};

/** Returns what the case needs that we lack, if anything. */
function judge(check, { documents, expected }): string | undefined {
  const loaded = documents.map((document) => ({ document, ...parsedLeniently(document) }));
  const findings = loaded.flatMap(({ document, findings: own }) =>
    own.map((finding) => ({
      ...finding,
      kind: document.type,
      value: finding.path.reduce((value, key) => value?.[key], document),
    })),
  );
  const faults = findings.filter(({ severity, code }) => severity === "error" && code !== "unsupported");
  assert.ok(faults.length === 0, `an input was rejected: ${described(faults)}`);
  const ignored = findings.filter(({ code }) => code === "unsupported");
  const lacking = ignored.filter(({ kind, severity }) => !registry.kinds.has(kind) || severity === "error");
  if (lacking.length > 0) return described(lacking);

  const resources = loaded.map(({ resource }) => resource);
  const ofKind = (wanted: string) => resources.filter(({ kind }) => kind === wanted);
  // Routes beside another kind of policy are only context.
  const kind = resources.find((each) => each.kind !== ROUTE && pluginFor(each.kind))?.kind ?? ROUTE;
  const routes = kind === ROUTE ? [] : ofKind(ROUTE);
  try {
    return check(
      { kind, policies: ofKind(kind), routes, dataplane: ofKind("Dataplane")[0], resources, ignored },
      expected,
    );
  } catch (error) {
    // Only what we ignore in the policies under test can excuse a different result.
    const excuses = ignored.filter((finding) => finding.kind === kind);
    if (excuses.length === 0 || !(error instanceof assert.AssertionError)) throw error;
    return described(excuses);
  }
}

const suite: Suite = async (referenceDir) => {
  const sets = {};
  for (const [set, check] of Object.entries(CHECKS)) {
    const dir = join(referenceDir, "kuma", set);
    const results = caseNames(dir).map((name) =>
      judged(name, () =>
        variants(join(dir, name))
          .map((variant) => judge(check, variant))
          .find((reason) => reason !== undefined),
      ),
    );
    if (results.length > 0) sets[set] = await Promise.all(results);
  }
  return sets;
};

export default suite;
