// One run of some plugins' hooks over a recipe, and what they asked for on the way.
import { isResolved } from "../context/mesh-context.ts";
import type { ResolvedDestination } from "../context/types.ts";
import { ADS_CLUSTER } from "../envoy/bootstrap.ts";
import { kept } from "../envoy/lists.ts";
import { contentHash, encodedResource, resourceName, type EncodedResource } from "../envoy/resource.ts";
import { MESSAGE_NAMES, type ResourceTypes } from "../envoy/types.ts";
import { errorText, type Severity } from "../model/diagnostic.ts";
import type { Finished, HookContext } from "../policy/hooks.ts";
import { plainData, synchronous } from "../policy/results.ts";
import type { Merged } from "../policy/rules.ts";
import type { Applied } from "./applied.ts";
import { clusterRecipe } from "./outbound.ts";
import { nameOf, type Recipe, type RunHook } from "./recipe.ts";
import type { Scope } from "./scope.ts";
import { ignoreOtherUpgrades } from "./upgrades.ts";

/** Something to tell the user, about whichever policies of the kind were in play. */
export interface Problem {
  readonly kind: string | undefined;
  readonly severity: Severity;
  readonly code: string;
  readonly message: string;
  /** Only the policies behind this key of `Applied.byRoute` were in play. */
  readonly route?: string;
}

export interface Built {
  readonly resource: EncodedResource | undefined;
  readonly needs: readonly Recipe[];
  /** The destinations that hooks named with `useCluster`. */
  readonly backends?: readonly ResolvedDestination[];
  readonly problems: readonly Problem[];
  /** It lacks a plugin that failed, and a version from before the failure is to be preferred. */
  readonly degraded: boolean;
}

/** A run of a `route` hook: the route's position, and the key of `Applied.byRoute` that gave its configuration. */
interface RouteRun {
  readonly route: number;
  readonly aimedAt: string | undefined;
}

export class HookFailure extends Error {
  readonly step: Applied;
  readonly route: number | undefined;
  readonly aimedAt: string | undefined;

  constructor(step: Applied, cause: unknown, run?: RouteRun) {
    super(errorText(cause), { cause });
    this.step = step;
    this.route = run?.route;
    this.aimedAt = run?.aimedAt;
  }
}

export const FINISHED_TYPES = {
  clusters: "cluster",
  endpoints: "endpoints",
  listeners: "listener",
  routes: "routes",
  secrets: undefined,
} as const;

export const isAddedBy = ({ key }: Recipe, kind: string): boolean => key.startsWith(`added ${kind} `);

function checkClusterName({ name }: { name?: string }): void {
  if (name === ADS_CLUSTER)
    throw new TypeError(`the bootstrap has a cluster named "${name}", which Envoy never replaces; choose another name`);
}

/** A recipe for a resource that a plugin supplied whole. Throws if Envoy would reject it. */
export function addedRecipe(scope: Scope, { plugin }: Applied, type: "clusters" | "listeners", json: object): Recipe {
  const checked = scope.workshop.codec.checked(MESSAGE_NAMES[type], json);
  if (!checked.name) throw new TypeError("an added resource needs a name");
  if (type === "clusters") checkClusterName(checked);
  const text = JSON.stringify(checked);
  return {
    key: `added ${plugin.kind.name} ${type} ${contentHash(text)}`,
    type,
    added: true,
    applied: () => [],
    hooked: () => false,
    make: () => JSON.parse(text),
  };
}

export class Attempt {
  readonly #scope: Scope;
  readonly #skippedRoutes: ReadonlyMap<Applied, ReadonlySet<number>> | undefined;
  readonly #needs = new Map<string, Recipe>();
  readonly #backends = new Set<ResolvedDestination>();
  readonly #problems: Problem[] = [];
  /** What each plugin was given while routes were made: once for the virtual host, and then once for each route. */
  #runs: Map<Applied, (Merged | undefined)[]> | undefined;

  constructor(scope: Scope, skippedRoutes?: ReadonlyMap<Applied, ReadonlySet<number>>) {
    this.#scope = scope;
    this.#skippedRoutes = skippedRoutes;
  }

  need(recipe: Recipe): void {
    this.#needs.set(recipe.key, recipe);
  }

  routeRun(step: Applied, route: number): RouteRun | undefined {
    const merged = route < 0 ? undefined : this.#runs?.get(step)?.[route + 1];
    return merged && { route, aimedAt: [...(step.byRoute ?? [])].find(([, each]) => each === merged)?.[0] };
  }

  readonly run: RunHook = (step, hook, merged = step.merged) => {
    const route = (this.#runs?.get(step)?.push(merged) ?? 0) - 2;
    if (!merged || this.#skippedRoutes?.get(step)?.has(route)) return;
    const { callerError } = step.standing;
    if (callerError !== undefined) throw new HookFailure(step, `its caller function threw ${callerError}`);
    try {
      if ("error" in merged) throw new Error(`its merge threw ${String(merged.error)}`);
      synchronous(hook(this.#context(step, plainData(merged.conf, "its configuration"))), "a hook");
    } catch (error) {
      throw new HookFailure(step, error, this.routeRun(step, route));
    }
  };

  /** Throws `HookFailure`, or whatever Envoy's rules have against the result. */
  built(recipe: Recipe, hooks: readonly Applied[], finishers: readonly Applied[]): Built {
    if (recipe.type === "routes") this.#runs = new Map(hooks.map((step) => [step, []]));
    const value = recipe.make(hooks, this.run);
    if (hooks.length > 0 && recipe.type !== "listeners" && resourceName(value) !== nameOf(recipe))
      throw new TypeError("its name was changed, but other resources refer to it by that");
    const finished = {
      type: FINISHED_TYPES[recipe.type],
      direction: recipe.direction,
      tags: recipe.tags,
      value,
    } as Finished;
    let removed = false;
    const remove = () => void (removed = true);
    for (const step of recipe.type === "secrets" ? [] : finishers) {
      this.run(step, (context) => step.plugin.definition.proxy?.finish?.(finished, { remove, ...context }));
      if (removed) return { ...this.result(undefined), needs: [], backends: [] };
    }
    if (finished.type === "listener" && finished.direction) ignoreOtherUpgrades(finished.value);
    if (finished.type === "cluster") checkClusterName(finished.value);
    const { codec } = this.#scope.workshop;
    const resource = encodedResource(codec, recipe.type, value as ResourceTypes[typeof recipe.type]);
    if (resource.name === "") throw new TypeError("the resource has no name");
    for (const need of recipe.needs?.(resource) ?? []) this.need(need);
    return this.result(resource);
  }

  result(resource: EncodedResource | undefined): Built {
    const [needs, backends] = [kept(this.#needs.values()), kept(this.#backends)];
    return { resource, needs, backends, problems: kept(this.#problems), degraded: false };
  }

  #context(step: Applied, conf: unknown): HookContext<unknown, unknown> {
    const scope = this.#scope;
    const kind = step.plugin.kind.name;
    return {
      conf,
      caller: step.standing.caller,
      mesh: scope.context,
      useCluster: (destination) => {
        if (!destination || !isResolved(destination))
          throw new TypeError("useCluster takes a destination from mesh.destination()");
        this.#backends.add(destination);
        this.need(clusterRecipe(scope, destination));
        return destination.cluster;
      },
      addCluster: (cluster) => {
        this.need(addedRecipe(scope, step, "clusters", cluster));
        return cluster.name ?? "";
      },
      warn: (message) => void this.#problems.push({ kind, severity: "warning", code: "no-effect", message }),
    };
  }
}
