// One run of some plugins' hooks over a recipe, and what they asked for on the way.
import { isResolved } from "../context/mesh-context.ts";
import type { ResolvedDestination } from "../context/types.ts";
import { ADS_CLUSTER } from "../envoy/bootstrap.ts";
import { kept } from "../envoy/lists.ts";
import { contentHash, encodedResource, resourceName, type EncodedResource } from "../envoy/resource.ts";
import { MESSAGE_NAMES, type Cluster, type Listener, type ResourceType, type ResourceTypes } from "../envoy/types.ts";
import { errorText, type Severity } from "../model/diagnostic.ts";
import type { Finished, HookContext } from "../policy/hooks.ts";
import { plainData, synchronous } from "../policy/results.ts";
import type { Merged } from "../policy/rules.ts";
import type { Applied } from "./applied.ts";
import { placementFault, type ListenerRecipe } from "./guard-placement.ts";
import { clusterRecipe } from "./outbound.ts";
import { nameOf, type Recipe, type RunHook } from "./recipe.ts";
import type { Scope } from "./scope.ts";
import { refersTo, uncoveredReferences, type Unserved } from "./unserved.ts";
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
  /** The names in it that its own needs do not cover. */
  readonly unserved?: readonly Unserved[] | undefined;
  readonly problems: readonly Problem[];
  /** It lacks a plugin that failed, and a version from before the failure is to be preferred. */
  readonly degraded: boolean;
}

type Draft = ResourceTypes[ResourceType];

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

interface AddedRecipe extends Recipe {
  /** The kind of the plugin that supplied it. */
  readonly addedBy?: string;
}

const adderOf = ({ addedBy }: AddedRecipe) => addedBy;

export const isAddedBy = (recipe: Recipe, kind: string): boolean => adderOf(recipe) === kind;

function checkClusterName({ name }: Pick<Cluster, "name">): void {
  if (name === ADS_CLUSTER)
    throw new TypeError(`the bootstrap has a cluster named "${name}", which Envoy never replaces; choose another name`);
}

/** A recipe for a resource that a plugin supplied whole. Throws if Envoy would reject it. */
export function addedRecipe(
  scope: Scope,
  { plugin }: Applied,
  type: "clusters" | "listeners",
  json: object,
): AddedRecipe {
  const checked = scope.workshop.codec.checked(MESSAGE_NAMES[type], json);
  if (!checked.name) throw new TypeError("an added resource needs a name");
  if (type === "clusters") checkClusterName(checked);
  const text = JSON.stringify(checked);
  return {
    key: `added ${plugin.kind.name} ${type} ${contentHash(text)}`,
    type,
    added: true,
    addedBy: plugin.kind.name,
    name: checked.name,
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
    const value = this.#draft(recipe, hooks, finishers);
    if (!value) return { ...this.result(undefined), needs: [], backends: [] };
    if (recipe.type === "listeners") this.#checkGuards(recipe as ListenerRecipe, hooks, finishers);
    if (recipe.type === "listeners" && recipe.direction) ignoreOtherUpgrades(value as Listener);
    if (recipe.type === "clusters") checkClusterName(value as Cluster);
    const resource = encodedResource(this.#scope.workshop.codec, recipe.type, value);
    if (resource.name === "") throw new TypeError("the resource has no name");
    for (const need of recipe.needs?.(resource) ?? []) this.need(need);
    return this.result(resource, this.#unserved(recipe, resource, hooks, finishers));
  }

  /** Nothing, if a plugin removed the resource. */
  #draft(recipe: Recipe, hooks: readonly Applied[], finishers: readonly Applied[]): Draft | undefined {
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
    for (const step of finishers) {
      const { finish, finishes } = step.plugin.definition.proxy ?? {};
      if (recipe.type === "secrets" || finishes?.includes(finished.type) === false) continue;
      this.run(step, (context) => finish?.(finished, { remove, ...context }));
      if (removed) return undefined;
    }
    return value;
  }

  /** The draft with only some of the plugins. What they ask for on the way is thrown away. */
  #redraft(recipe: Recipe, hooks: readonly Applied[], finishers: readonly Applied[], only: readonly Applied[]) {
    const among = (steps: readonly Applied[]) => steps.filter((step) => only.includes(step));
    return new Attempt(this.#scope, this.#skippedRoutes).#draft(recipe, among(hooks), among(finishers));
  }

  /** A guard that cannot work on an inbound closes it. A rule for every outbound is rarely meant to cut off databases. */
  #checkGuards(recipe: ListenerRecipe, hooks: readonly Applied[], finishers: readonly Applied[]): void {
    for (const guard of [...hooks, ...finishers].filter(({ plugin }) => plugin.definition.guardsTraffic)) {
      const fault = placementFault(recipe, (of, guarded) =>
        this.#redraft(of, hooks, finishers, guarded ? [guard] : []),
      );
      if (fault === undefined) continue;
      if (recipe.direction === "inbound") throw new HookFailure(guard, fault);
      const kind = guard.plugin.kind.name;
      const message = `${kind} does not guard the listener ${JSON.stringify(recipe.name)}: ${fault}`;
      this.#problems.push({ kind, severity: "warning", code: "no-effect", message });
    }
  }

  /** Each name is put down to the first plugin with which it appears. Those that make routes go first, as their hooks do. */
  #unserved(recipe: Recipe, resource: EncodedResource, hooks: readonly Applied[], finishers: readonly Applied[]) {
    const { codec } = this.#scope.workshop;
    let left = uncoveredReferences(codec, recipe, resource, [...this.#needs.values()]);
    if (left.length === 0) return undefined;
    const makesRoutes = ({ plugin }: Applied) =>
      Number(!!plugin.definition[recipe.direction ?? "outbound"]?.virtualHost);
    const steps = [...hooks.toSorted((a, b) => makesRoutes(b) - makesRoutes(a)), ...finishers];
    const unserved: Unserved[] = [];
    for (let count = 0; count <= steps.length && left.length > 0; count++) {
      const kind = steps[count - 1]?.plugin.kind.name ?? adderOf(recipe);
      try {
        const partial = encodedResource(
          codec,
          recipe.type,
          this.#redraft(recipe, hooks, finishers, steps.slice(0, count)) ?? {},
        );
        if (kind) unserved.push(...left.filter((each) => refersTo(partial, each)).map((each) => ({ ...each, kind })));
        left = left.filter((each) => !refersTo(partial, each));
      } catch {
        // A later plugin made it valid, and so answers for it.
      }
    }
    return unserved.length > 0 ? unserved : undefined;
  }

  result(resource: EncodedResource | undefined, unserved?: readonly Unserved[]): Built {
    const [needs, backends] = [kept(this.#needs.values()), kept(this.#backends)];
    return { resource, needs, backends, unserved, problems: kept(this.#problems), degraded: false };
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
