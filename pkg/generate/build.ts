// Runs hooks over a recipe and encodes the result. A plugin that fails is found, reported and left out.
import { isResolved } from "../context/mesh-context.ts";
import { contentHash, encodedResource, resourceName, type EncodedResource } from "../envoy/resource.ts";
import { MESSAGE_NAMES, type ResourceTypes } from "../envoy/types.ts";
import { errorText, type Severity } from "../model/diagnostic.ts";
import type { Finished } from "../policy/hooks.ts";
import type { Applied } from "./applied.ts";
import { clusterRecipe } from "./outbound.ts";
import type { Recipe, RunHook } from "./recipe.ts";
import type { Scope } from "./scope.ts";

/** Something to tell the user, about whichever policies of the kind were in play. */
export interface Problem {
  readonly kind: string | undefined;
  readonly severity: Severity;
  readonly code: string;
  readonly message: string;
}

export interface Built {
  readonly resource: EncodedResource | undefined;
  readonly needs: readonly Recipe[];
  readonly problems: readonly Problem[];
  /** It lacks a plugin that failed, so a version from before the failure is to be preferred. */
  readonly degraded: boolean;
}

class HookFailure extends Error {
  readonly applied: Applied;

  constructor(applied: Applied, cause: unknown) {
    super(errorText(cause), { cause });
    this.applied = applied;
  }
}

export const FINISHED_TYPES = {
  clusters: "cluster",
  endpoints: "endpoints",
  listeners: "listener",
  routes: "routes",
  secrets: undefined,
} as const;

/** A recipe for a resource that a plugin supplied whole. Throws if Envoy would reject it. */
function addedRecipe(scope: Scope, type: "clusters" | "listeners", json: object): Recipe {
  const checked = scope.workshop.codec.checked(MESSAGE_NAMES[type], json);
  if (!checked.name) throw new TypeError("an added resource needs a name");
  const text = JSON.stringify(checked);
  return {
    key: `added ${type} ${contentHash(text)}`,
    type,
    added: true,
    applied: () => [],
    hooked: () => false,
    make: () => JSON.parse(text),
  };
}

/** One run of some plugins' hooks, and what they asked for on the way. */
class Attempt {
  readonly needs = new Map<string, Recipe>();
  readonly problems: Problem[] = [];
  readonly #scope: Scope;

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  need(recipe: Recipe): void {
    this.needs.set(recipe.key, recipe);
  }

  readonly run: RunHook = (applied, hook, merged = applied.merged) => {
    if (!merged) return;
    const scope = this.#scope;
    try {
      if ("error" in merged) throw merged.error;
      if (applied.standing.callerError !== undefined)
        throw new Error(`its caller function threw ${applied.standing.callerError}`);
      const result = hook({
        conf: merged.conf,
        caller: applied.standing.caller,
        mesh: scope.context,
        useCluster: (destination) => {
          if (!isResolved(destination)) throw new TypeError("useCluster takes a destination from mesh.destination()");
          this.need(clusterRecipe(scope, destination));
          return destination.cluster;
        },
        addCluster: (cluster) => {
          this.need(addedRecipe(scope, "clusters", cluster));
          return cluster.name ?? "";
        },
        warn: (message) =>
          void this.problems.push({ kind: applied.plugin.kind.name, severity: "warning", code: "no-effect", message }),
      });
      if (result instanceof Promise) {
        result.catch(() => {});
        throw new TypeError("a hook returned a promise, but hooks are synchronous");
      }
    } catch (error) {
      throw new HookFailure(applied, error);
    }
  };
}

function attempted(scope: Scope, recipe: Recipe, hooks: readonly Applied[], finishers: readonly Applied[]): Built {
  const attempt = new Attempt(scope);
  const value = recipe.make(hooks, attempt.run);
  const finished = {
    type: FINISHED_TYPES[recipe.type],
    direction: recipe.direction,
    tags: recipe.tags,
    value,
  } as Finished;
  let removed = false;
  const remove = () => void (removed = true);
  for (const each of recipe.type === "secrets" ? [] : finishers) {
    if (!removed)
      attempt.run(each, (context) => each.plugin.definition.proxy?.finish?.(finished, { ...context, remove }));
  }
  if (removed) return { resource: undefined, needs: [], problems: attempt.problems, degraded: false };
  const resource = encodedResource(scope.workshop.codec, recipe.type, value as ResourceTypes[typeof recipe.type]);
  if (resource.name === "") throw new TypeError("the resource has no name");
  for (const need of recipe.needs?.(resource) ?? []) attempt.need(need);
  return { resource, needs: [...attempt.needs.values()], problems: attempt.problems, degraded: false };
}

/** What is served in place of a resource whose guard failed: something that carries no traffic. */
function closed(scope: Scope, recipe: Recipe): EncodedResource | undefined {
  const { codec } = scope.workshop;
  const name = resourceName(recipe.make([], () => {}));
  if (recipe.type === "endpoints") return encodedResource(codec, "endpoints", { clusterName: name });
  if (recipe.type === "clusters") return encodedResource(codec, "clusters", { name, type: "STATIC" });
  if (recipe.type !== "routes") return undefined;
  return encodedResource(codec, "routes", {
    name,
    virtualHosts: [{ name, domains: ["*"], routes: [{ match: { prefix: "/" }, directResponse: { status: 503 } }] }],
  });
}

function failure({ plugin }: Applied, error: unknown, subject: string): Problem {
  const fault =
    error instanceof HookFailure
      ? `failed on ${subject}: ${error.message}`
      : `made ${subject} that Envoy would reject: ${errorText(error)}`;
  const outcome = plugin.definition.guardsTraffic
    ? "it guards traffic, so that is closed"
    : "that keeps its last good version, or goes without it";
  const code = error instanceof HookFailure ? "plugin-failed" : "invalid-output";
  return {
    kind: plugin.kind.name,
    severity: "error",
    code,
    message: `${plugin.kind.name} ${fault}; ${outcome} until the policy or the plugin is corrected`,
  };
}

export function built(scope: Scope, recipe: Recipe, hooks: readonly Applied[], finishers: readonly Applied[]): Built {
  scope.workshop.builds[recipe.type]++;
  const using = (steps: readonly Applied[]) =>
    attempted(
      scope,
      recipe,
      hooks.filter((each) => steps.includes(each)),
      finishers.filter((each) => steps.includes(each)),
    );
  try {
    return attempted(scope, recipe, hooks, finishers);
  } catch {
    // Bad output does not say whose it is, so the plugins are added back one at a time.
  }
  let result: Built;
  try {
    result = using([]);
  } catch (error) {
    const message = `cannot be turned into ${recipe.type} that Envoy would accept: ${errorText(error)}; correct the resource`;
    return {
      resource: undefined,
      needs: [],
      degraded: true,
      problems: [{ kind: undefined, severity: "error", code: "invalid-output", message }],
    };
  }
  const subject = `the ${FINISHED_TYPES[recipe.type]} ${JSON.stringify(result.resource?.name)}`;
  const kept: Applied[] = [];
  const problems: Problem[] = [];
  for (const step of [...hooks, ...finishers]) {
    try {
      result = using([...kept, step]);
      kept.push(step);
    } catch (error) {
      problems.push(failure(step, error, subject));
      if (step.plugin.definition.guardsTraffic)
        return { resource: closed(scope, recipe), needs: [], problems, degraded: false };
    }
  }
  return { ...result, problems: [...result.problems, ...problems], degraded: problems.length > 0 };
}

/** What one plugin's `resources` hook adds to a proxy. */
export function addedResources(scope: Scope, applied: Applied): Built {
  const attempt = new Attempt(scope);
  try {
    attempt.run(applied, (context) => {
      const added = applied.plugin.definition.proxy?.resources?.(context);
      for (const type of ["clusters", "listeners"] as const)
        for (const json of added?.[type] ?? []) attempt.need(addedRecipe(scope, type, json));
      return added;
    });
    return { resource: undefined, needs: [...attempt.needs.values()], problems: attempt.problems, degraded: false };
  } catch (error) {
    return {
      resource: undefined,
      needs: [],
      problems: [failure(applied, error, "the proxy's added resources")],
      degraded: true,
    };
  }
}
