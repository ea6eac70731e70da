// Builds one resource. A plugin that fails is found, reported and left out, or if it guards traffic, closes the resource.
import { EnvoyConfigError } from "../../envoy/check.ts";
import { contentHash, encodedResource } from "../../envoy/resource.ts";
import type { Derivation } from "../../incremental/graph.ts";
import { errorText, type Finding } from "../../model/diagnostic.ts";
import { resourceKey } from "../../model/resource.ts";
import type { Sidecar } from "../../policy/hooks.ts";
import { proxyPolicies, type EffectivePolicy } from "../plan/effective-policies.ts";
import type { ProxyClass } from "../plan/proxy-class.ts";
import { nameOf, type ResourceBuilder } from "../resources/builder.ts";
import type { Scope } from "../scope.ts";
import { FINISHED_TYPES, HookFailure, HookRun, type Built, type Problem } from "./hook-run.ts";
import { SecretUnavailable } from "./policy-secrets.ts";
import { checkedRuntime, runtimeBuilder } from "./runtime.ts";

export { FINISHED_TYPES, type Built, type BuiltResource, type Problem } from "./hook-run.ts";

// Each costs a further build, and so many failures say that the plugin is at fault on every route.
const FAILED_ROUTES_AT_MOST = 20;
const NOTHING = { resource: undefined, needs: [] };

interface Fault {
  readonly step: EffectivePolicy;
  readonly error: unknown;
  /** The position of the one route that it is confined to. */
  readonly route?: number | undefined;
  /** The policy that the route came from, if some configuration is aimed at that. */
  readonly aimedAt?: string | undefined;
}

const isGuard = ({ plugin }: EffectivePolicy) => plugin.definition.guardsTraffic === true;

/** A last good version would go on using a Secret that has been taken away, so such a fault never keeps one. */
const secretFault = (error: unknown) =>
  error instanceof HookFailure && error.cause instanceof SecretUnavailable ? error.cause : undefined;

/** What is served in place of a resource whose guard failed: something that carries no traffic. */
function closedResource(
  { environment: { codec } }: Scope,
  { type, ifGuardFails }: ResourceBuilder,
  name: string,
): Built["resource"] {
  if (ifGuardFails) return encodedResource(codec, type, ifGuardFails());
  if (type === "endpoints") return encodedResource(codec, type, { clusterName: name });
  if (type === "clusters") return encodedResource(codec, type, { name, type: "STATIC" });
  if (type !== "routes") return undefined;
  const routes = [{ match: { prefix: "/" }, directResponse: { status: 503 } }];
  return encodedResource(codec, type, { name, virtualHosts: [{ name, domains: ["*"], routes }] });
}

function problemOf({ step, error, aimedAt }: Fault, subject: string, noLastGood: boolean): Problem {
  const kind = step.plugin.kind.name;
  const threw = error instanceof HookFailure;
  const fault = threw ? `failed on ${subject}` : `made ${subject} into one that Envoy would reject`;
  const outcome = isGuard(step)
    ? "it guards traffic, so that is closed"
    : noLastGood
      ? "that goes without it"
      : "that keeps its last good version, or goes without it,";
  const secret = secretFault(error);
  return {
    kind,
    severity: "error",
    code: secret?.code ?? (threw ? "plugin-failed" : "invalid-output"),
    message: `${kind} ${fault}: ${errorText(error)}; ${outcome} until ${secret ? "then" : "the policy or the plugin is corrected"}`,
    ...(aimedAt !== undefined && { route: aimedAt }),
  };
}

/** The search for the most plugins that a resource can be built with. */
class Salvage {
  readonly faults: Fault[] = [];
  readonly #scope: Scope;
  readonly #builder: ResourceBuilder;
  readonly #hooks: readonly EffectivePolicy[];
  readonly #finishers: readonly EffectivePolicy[];
  readonly #dropped = new Set<EffectivePolicy>();
  readonly #skippedRoutes = new Map<EffectivePolicy, Set<number>>();

  constructor(
    scope: Scope,
    builder: ResourceBuilder,
    hooks: readonly EffectivePolicy[],
    finishers: readonly EffectivePolicy[],
  ) {
    this.#scope = scope;
    this.#builder = builder;
    this.#hooks = hooks;
    this.#finishers = finishers;
  }

  /** Nothing if a guard failed. Throws if the resource is at fault with no plugin at all. */
  result(): Built | undefined {
    for (;;) {
      const steps = [...this.#hooks, ...this.#finishers].filter((step) => !this.#dropped.has(step));
      const outcome = this.#tryWith(steps);
      if (!("error" in outcome)) return outcome;
      const fault = this.#blame(steps, outcome.error);
      this.faults.push(fault);
      if (isGuard(fault.step)) return undefined;
      this.#leaveOut(fault);
    }
  }

  /** What takes the place of a closed listener's filters. */
  refusals(): ResourceBuilder[] {
    if (this.#builder.type !== "listeners" || !secretFault(this.faults.at(-1)?.error)) return [];
    const left = (steps: readonly EffectivePolicy[]) => steps.filter((step) => !this.#dropped.has(step));
    return new HookRun(this.#scope).refusals(this.#builder, left(this.#hooks), left(this.#finishers));
  }

  #tryWith(steps: readonly EffectivePolicy[]): Built | { error: unknown; run: HookRun } {
    const run = new HookRun(this.#scope, this.#skippedRoutes);
    const among = (all: readonly EffectivePolicy[]) => all.filter((step) => steps.includes(step));
    try {
      return run.build(this.#builder, among(this.#hooks), among(this.#finishers));
    } catch (error) {
      return { error, run };
    }
  }

  #makesRoutes(step: EffectivePolicy): boolean {
    const side = this.#builder.direction && step.plugin.definition[this.#builder.direction];
    return this.#builder.type === "routes" && this.#hooks.includes(step) && side?.virtualHost !== undefined;
  }

  #blame(steps: readonly EffectivePolicy[], error: unknown): Fault {
    if (error instanceof HookFailure) return { error, step: error.step, route: error.route, aimedAt: error.aimedAt };
    // Bad output does not say whose it is, so the plugins are added back in the order that their hooks run.
    const ordered = steps.toSorted((a, b) => Number(this.#makesRoutes(b)) - Number(this.#makesRoutes(a)));
    for (let count = 0; count <= ordered.length; count++) {
      const outcome = this.#tryWith(ordered.slice(0, count));
      if (!("error" in outcome)) continue;
      const step = ordered[count - 1];
      if (!step) throw outcome.error;
      if (outcome.error instanceof HookFailure) return this.#blame(steps, outcome.error);
      const field = outcome.error instanceof EnvoyConfigError && !this.#makesRoutes(step) ? outcome.error.field : "";
      const route = /^virtualHosts\[0]\.routes\[(\d+)]/.exec(field)?.[1];
      return { step, error: outcome.error, ...(route && outcome.run.routeRun(step, Number(route))) };
    }
    // It did not fail twice, so some plugin is not pure.
    const step = ordered.at(-1);
    if (!step) throw error;
    return { step, error };
  }

  #leaveOut({ step, route }: Fault): void {
    const skipped = this.#skippedRoutes.get(step) ?? new Set();
    if (route !== undefined && !skipped.has(route) && skipped.size < FAILED_ROUTES_AT_MOST) {
      this.#skippedRoutes.set(step, skipped.add(route));
      return;
    }
    this.#dropped.add(step);
    // The routes are now other ones.
    if (this.#makesRoutes(step)) this.#skippedRoutes.clear();
  }
}

export function buildResource(
  scope: Scope,
  builder: ResourceBuilder,
  hooks: readonly EffectivePolicy[],
  finishers: readonly EffectivePolicy[],
): Built {
  scope.environment.builds[builder.type]++;
  // An older version holds the guard's older decisions, and so may let in what it now keeps out.
  const guarded = hooks.some(isGuard) || finishers.some(isGuard);
  const salvage = new Salvage(scope, builder, hooks, finishers);
  let result: Built | undefined;
  try {
    result = salvage.result();
  } catch (error) {
    const message = `cannot be turned into ${builder.type} that Envoy would accept: ${errorText(error)}; correct the resource`;
    const problem = { kind: undefined, severity: "error", code: "invalid-output", message } as const;
    return { ...NOTHING, degraded: !guarded, problems: [problem] };
  }
  if (result && salvage.faults.length === 0) return result;

  const name = nameOf(builder);
  const whole = `the ${FINISHED_TYPES[builder.type]} ${JSON.stringify(name)}`;
  const noLastGood = guarded || salvage.faults.some(({ error }) => secretFault(error));
  const problems = salvage.faults.map((fault) =>
    problemOf(
      fault,
      fault.route === undefined || isGuard(fault.step) ? whole : `a route of ${JSON.stringify(name)}`,
      noLastGood,
    ),
  );
  if (!result)
    return { resource: closedResource(scope, builder, name), needs: salvage.refusals(), problems, degraded: false };
  return { ...result, problems: [...result.problems, ...problems], degraded: !noLastGood };
}

const allAdditions =
  (scope: Scope) =>
  (proxyClass: ProxyClass): [string, Built][] =>
    proxyPolicies(scope, proxyClass)
      .filter(({ plugin }) => plugin.definition.proxy?.resources)
      .map((policy) => [policy.plugin.kind.name, scope.environment.graph.read(additionsOf(scope, policy))]);

function addResources(scope: Scope, step: EffectivePolicy, sidecar: Sidecar | undefined): Built {
  const { resources, ownResources } = step.plugin.definition.proxy ?? {};
  const run = new HookRun(scope);
  let runtime: Built["runtime"];
  try {
    run.run(step, (context) => {
      const added = sidecar ? ownResources?.({ sidecar, ...context }) : resources?.(context);
      for (const type of ["clusters", "listeners"] as const)
        for (const json of added?.[type] ?? []) run.add(step, type, json);
      const values = (added as { runtime?: unknown } | undefined)?.runtime;
      if (values !== undefined && sidecar) throw new TypeError("only the resources hook may set runtime values");
      if (values !== undefined) runtime = checkedRuntime(step, values);
      return added;
    });
    if (!runtime || Object.keys(runtime).length === 0) return run.result(undefined);
    run.need(runtimeBuilder(step.plugin.kind.name, runtime, allAdditions(scope)));
    return { ...run.result(undefined), runtime };
  } catch (error) {
    const noLastGood = secretFault(error) !== undefined;
    const problem = problemOf({ step, error }, "what it adds to the proxy", noLastGood);
    return { ...NOTHING, problems: [problem], degraded: !noLastGood };
  }
}

/** What one plugin's `resources` hook adds to a proxy, or with `sidecar`, its `ownResources`. */
export const additionsOf = (scope: Scope, policy: EffectivePolicy, sidecar?: Sidecar): Derivation<Built> =>
  scope.derivation(`additions ${policy.key} ${sidecar && contentHash(JSON.stringify(sidecar))}`, () =>
    addResources(scope, policy, sidecar),
  );

/** Reports each problem on every policy of its kind, since it is their merge that was at fault. */
export function findingsOf(
  problems: readonly Problem[],
  among: readonly EffectivePolicy[],
  fallback: string | undefined,
): Finding[] {
  return problems.flatMap(({ kind, route, ...problem }) => {
    const behind = ({ byRoute, policies }: EffectivePolicy) =>
      (route === undefined ? undefined : byRoute?.get(route)?.entries.map(({ policy }) => resourceKey(policy))) ??
      policies;
    const policies = new Set(among.flatMap((each) => (each.plugin.kind.name === kind ? behind(each) : [])));
    return (policies.size > 0 ? [...policies] : [fallback]).map((resource) => ({ ...problem, resource }));
  });
}
