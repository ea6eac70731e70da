// Builds one resource. A plugin that fails is found, reported and left out, or if it guards traffic, closes the resource.
import { EnvoyConfigError } from "../envoy/check.ts";
import { encodedResource } from "../envoy/resource.ts";
import { errorText } from "../model/diagnostic.ts";
import type { Applied } from "./applied.ts";
import { Attempt, addedRecipe, FINISHED_TYPES, HookFailure, type Built, type Problem } from "./attempt.ts";
import { nameOf, type Recipe } from "./recipe.ts";
import type { Scope } from "./scope.ts";

export { FINISHED_TYPES, isAddedBy, type Built, type Problem } from "./attempt.ts";

// Each costs a further build, and so many failures say that the plugin is at fault on every route.
const FAILED_ROUTES_AT_MOST = 20;
const NOTHING = { resource: undefined, needs: [] };

interface Fault {
  readonly step: Applied;
  readonly error: unknown;
  /** The position of the one route that it is confined to. */
  readonly route?: number | undefined;
  /** The policy that the route came from, if some configuration is aimed at that. */
  readonly aimedAt?: string | undefined;
}

const isGuard = ({ plugin }: Applied) => plugin.definition.guardsTraffic === true;

/** What is served in place of a resource whose guard failed: something that carries no traffic. */
function closed({ workshop: { codec } }: Scope, { type }: Recipe, name: string): Built["resource"] {
  if (type === "endpoints") return encodedResource(codec, type, { clusterName: name });
  if (type === "clusters") return encodedResource(codec, type, { name, type: "STATIC" });
  if (type !== "routes") return undefined;
  const routes = [{ match: { prefix: "/" }, directResponse: { status: 503 } }];
  return encodedResource(codec, type, { name, virtualHosts: [{ name, domains: ["*"], routes }] });
}

function problemOf({ step, error, aimedAt }: Fault, subject: string, guarded: boolean): Problem {
  const kind = step.plugin.kind.name;
  const threw = error instanceof HookFailure;
  const fault = threw ? `failed on ${subject}` : `made ${subject} into one that Envoy would reject`;
  const outcome = isGuard(step)
    ? "it guards traffic, so that is closed"
    : guarded
      ? "that goes without it"
      : "that keeps its last good version, or goes without it,";
  return {
    kind,
    severity: "error",
    code: threw ? "plugin-failed" : "invalid-output",
    message: `${kind} ${fault}: ${errorText(error)}; ${outcome} until the policy or the plugin is corrected`,
    ...(aimedAt !== undefined && { route: aimedAt }),
  };
}

/** The search for the most plugins that a resource can be built with. */
class Salvage {
  readonly faults: Fault[] = [];
  readonly #scope: Scope;
  readonly #recipe: Recipe;
  readonly #hooks: readonly Applied[];
  readonly #finishers: readonly Applied[];
  readonly #dropped = new Set<Applied>();
  readonly #skippedRoutes = new Map<Applied, Set<number>>();

  constructor(scope: Scope, recipe: Recipe, hooks: readonly Applied[], finishers: readonly Applied[]) {
    this.#scope = scope;
    this.#recipe = recipe;
    this.#hooks = hooks;
    this.#finishers = finishers;
  }

  /** Nothing if a guard failed. Throws if the resource is at fault with no plugin at all. */
  result(): Built | undefined {
    for (;;) {
      const steps = [...this.#hooks, ...this.#finishers].filter((step) => !this.#dropped.has(step));
      const outcome = this.#tried(steps);
      if (!("error" in outcome)) return outcome;
      const fault = this.#blamed(steps, outcome.error);
      this.faults.push(fault);
      if (isGuard(fault.step)) return undefined;
      this.#leaveOut(fault);
    }
  }

  #tried(steps: readonly Applied[]): Built | { error: unknown; attempt: Attempt } {
    const attempt = new Attempt(this.#scope, this.#skippedRoutes);
    const among = (all: readonly Applied[]) => all.filter((step) => steps.includes(step));
    try {
      return attempt.built(this.#recipe, among(this.#hooks), among(this.#finishers));
    } catch (error) {
      return { error, attempt };
    }
  }

  #makesRoutes(step: Applied): boolean {
    const side = this.#recipe.direction && step.plugin.definition[this.#recipe.direction];
    return this.#recipe.type === "routes" && this.#hooks.includes(step) && side?.virtualHost !== undefined;
  }

  #blamed(steps: readonly Applied[], error: unknown): Fault {
    if (error instanceof HookFailure) return { error, step: error.step, route: error.route, aimedAt: error.aimedAt };
    // Bad output does not say whose it is, so the plugins are added back in the order that their hooks run.
    const ordered = steps.toSorted((a, b) => Number(this.#makesRoutes(b)) - Number(this.#makesRoutes(a)));
    for (let count = 0; count <= ordered.length; count++) {
      const outcome = this.#tried(ordered.slice(0, count));
      if (!("error" in outcome)) continue;
      const step = ordered[count - 1];
      if (!step) throw outcome.error;
      if (outcome.error instanceof HookFailure) return this.#blamed(steps, outcome.error);
      const field = outcome.error instanceof EnvoyConfigError && !this.#makesRoutes(step) ? outcome.error.field : "";
      const route = /^virtualHosts\[0]\.routes\[(\d+)]/.exec(field)?.[1];
      return { step, error: outcome.error, ...(route && outcome.attempt.routeRun(step, Number(route))) };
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

export function built(scope: Scope, recipe: Recipe, hooks: readonly Applied[], finishers: readonly Applied[]): Built {
  scope.workshop.builds[recipe.type]++;
  // An older version holds the guard's older decisions, and so may let in what it now keeps out.
  const guarded = hooks.some(isGuard) || finishers.some(isGuard);
  const salvage = new Salvage(scope, recipe, hooks, finishers);
  let result: Built | undefined;
  try {
    result = salvage.result();
  } catch (error) {
    const message = `cannot be turned into ${recipe.type} that Envoy would accept: ${errorText(error)}; correct the resource`;
    const problem = { kind: undefined, severity: "error", code: "invalid-output", message } as const;
    return { ...NOTHING, degraded: !guarded, problems: [problem] };
  }
  if (result && salvage.faults.length === 0) return result;

  const name = nameOf(recipe);
  const whole = `the ${FINISHED_TYPES[recipe.type]} ${JSON.stringify(name)}`;
  const problems = salvage.faults.map((fault) =>
    problemOf(
      fault,
      fault.route === undefined || isGuard(fault.step) ? whole : `a route of ${JSON.stringify(name)}`,
      guarded,
    ),
  );
  if (!result) return { resource: closed(scope, recipe, name), needs: [], problems, degraded: false };
  return { ...result, problems: [...result.problems, ...problems], degraded: !guarded };
}

/** What one plugin's `resources` hook adds to a proxy. */
export function addedResources(scope: Scope, step: Applied): Built {
  const attempt = new Attempt(scope);
  try {
    attempt.run(step, (context) => {
      const added = step.plugin.definition.proxy?.resources?.(context);
      for (const type of ["clusters", "listeners"] as const)
        for (const json of added?.[type] ?? []) attempt.need(addedRecipe(scope, step, type, json));
      return added;
    });
    return attempt.result(undefined);
  } catch (error) {
    const problem = problemOf({ step, error }, "what it adds to the proxy", false);
    return { ...NOTHING, problems: [problem], degraded: true };
  }
}
