// One run of some plugins' hooks over a resource's draft, and what they asked for on the way.
import { isResolved, type MeshContext } from "../../context/mesh-context.ts";
import type { Read } from "../../context/fact-results.ts";
import type { ResolvedDestination } from "../../context/types.ts";
import { ADS_CLUSTER } from "../../envoy/bootstrap.ts";
import type { Codec } from "../../envoy/codec.ts";
import { contentHash, encodedResource, resourceName, type EncodedResource } from "../../envoy/resource.ts";
import {
  MESSAGE_NAMES,
  type Cluster,
  type Listener,
  type ResourceType,
  type ResourceTypes,
} from "../../envoy/types.ts";
import { errorText, type Severity } from "../../model/diagnostic.ts";
import type { Finished, HookContext, RuntimeValue } from "../../policy/hooks.ts";
import { oncePer } from "../../policy/match/label-index.ts";
import type { Merged } from "../../policy/match/rules.ts";
import { kept, NONE } from "../../util/lists.ts";
import { plainData, synchronous } from "../../util/results.ts";
import { WeakCache } from "../../util/weak-cache.ts";
import type { EffectivePolicy } from "../plan/effective-policies.ts";
import { nameOf, type ResourceBuilder, type RunHook } from "../resources/builder.ts";
import { clusterBuilder } from "../resources/outbound.ts";
import { sdsSource } from "../resources/secrets.ts";
import { ignoreOtherUpgrades } from "../resources/upgrades.ts";
import type { Scope } from "../scope.ts";
import { checkRouteSettings, discoverFilters, hasFilter, withoutSettingsFor } from "./discovered-filters.ts";
import { placementFault } from "./guard-placement.ts";
import { encodedWithSecrets, genericSecretBuilder, placeholderOf, secretsIn, usableSecret } from "./policy-secrets.ts";
import { refersTo, uncoveredReferences, type Unserved } from "./unserved.ts";

/** Something to tell the user, about whichever policies of the kind were in play. */
export interface Problem {
  readonly kind: string | undefined;
  readonly severity: Severity;
  readonly code: string;
  readonly message: string;
  /** Only the policies behind this key of `EffectivePolicy.byRoute` were in play. */
  readonly route?: string;
}

/** One that a plugin supplied whole is `added`, and wins over another of the same name. */
export type BuiltResource = EncodedResource & { readonly added?: true };

export type FactRead = Extract<Read, { query: unknown }> & {
  /** The plugin whose hook read it. */
  readonly kind: string;
};

export interface Built {
  readonly resource: BuiltResource | undefined;
  /** The builders of the resources that it refers to. */
  readonly needs: readonly ResourceBuilder[];
  /** The destinations that hooks named with `useCluster`. */
  readonly backends?: readonly ResolvedDestination[];
  /** The names in it that its own needs do not cover. */
  readonly unserved?: readonly Unserved[] | undefined;
  readonly problems: readonly Problem[];
  /** The runtime values that a `resources` hook set. */
  readonly runtime?: Readonly<Record<string, RuntimeValue>>;
  /** In a preview, the facts that hooks read. */
  readonly facts?: readonly FactRead[] | undefined;
  /** It lacks a plugin that failed, and a version from before the failure is to be preferred. */
  readonly degraded: boolean;
}

type Draft = ResourceTypes[ResourceType];

/** A run of a `route` hook: the route's position, and the key of `EffectivePolicy.byRoute` that gave its configuration. */
interface RouteRun {
  readonly route: number;
  readonly aimedAt: string | undefined;
}

export class HookFailure extends Error {
  readonly step: EffectivePolicy;
  readonly route: number | undefined;
  readonly aimedAt: string | undefined;

  constructor(step: EffectivePolicy, cause: unknown, run?: RouteRun) {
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
  extensionConfigs: undefined,
  runtimes: undefined,
} as const;

function checkClusterName({ name }: Pick<Cluster, "name">): void {
  if (name === ADS_CLUSTER)
    throw new TypeError(`the bootstrap has a cluster named "${name}", which Envoy never replaces; choose another name`);
}

function checkAnswerable({ unanswerable }: { unanswerable?: string | undefined }): void {
  if (unanswerable) throw new TypeError(unanswerable);
}

const addedBuilders = oncePer((_: Codec) => new WeakCache<ResourceBuilder>());

/** A builder for a resource that a plugin supplied whole. Throws if Envoy would reject it. */
function addedBuilder(
  scope: Scope,
  { plugin }: EffectivePolicy,
  type: "clusters" | "listeners",
  json: object,
  usedSecrets: readonly string[],
): ResourceBuilder {
  const { codec } = scope.environment;
  const { bytes, references } = codec.encode(MESSAGE_NAMES[type], json);
  checkAnswerable(references);
  const secrets = secretsIn(Buffer.from(bytes).toString(), usedSecrets);
  const key = `added ${plugin.kind.name} ${type} ${contentHash(bytes)} ${secrets.join()}`;
  // A hook on every listener adds the same collector's cluster each time.
  return addedBuilders(codec).get(key, () => {
    const checked = codec.checked(MESSAGE_NAMES[type], json);
    if (!checked.name) throw new TypeError("an added resource needs a name");
    if (type === "clusters") checkClusterName(checked);
    const text = JSON.stringify(checked);
    return { key, type, secrets, addedBy: plugin.kind.name, name: checked.name, make: () => JSON.parse(text) };
  });
}

export class HookRun {
  readonly #scope: Scope;
  readonly #skippedRoutes: ReadonlyMap<EffectivePolicy, ReadonlySet<number>> | undefined;
  readonly #needs = new Map<string, ResourceBuilder>();
  readonly #backends = new Set<ResolvedDestination>();
  readonly #problems: Problem[] = [];
  /** What each plugin was given while routes were made: once for the virtual host, and then once for each route. */
  #runs: Map<EffectivePolicy, (Merged | undefined)[]> | undefined;
  #mesh: MeshContext | undefined;
  #facts: FactRead[] | undefined;
  /** The Secrets whose placeholders may be in the draft. */
  #secrets: readonly string[] = NONE;
  /** Hooks go on as if every Secret were there. Nothing that they make is served. */
  #assumesSecrets = false;
  /** While a listener is made, the names that hooks have given to `discoverFilter`. */
  #discovered: readonly string[] | undefined;
  /** The kind of the plugin whose hook is running. */
  #running: string | undefined;

  constructor(scope: Scope, skippedRoutes?: ReadonlyMap<EffectivePolicy, ReadonlySet<number>>) {
    this.#scope = scope;
    this.#skippedRoutes = skippedRoutes;
  }

  need(builder: ResourceBuilder): void {
    this.#needs.set(builder.key, builder);
  }

  /** Takes a resource that a plugin supplied whole. */
  add(step: EffectivePolicy, type: "clusters" | "listeners", json: object): void {
    this.need(addedBuilder(this.#scope, step, type, json, this.#secrets));
  }

  routeRun(step: EffectivePolicy, route: number): RouteRun | undefined {
    const merged = route < 0 ? undefined : this.#runs?.get(step)?.[route + 1];
    return merged && { route, aimedAt: [...(step.byRoute ?? [])].find(([, each]) => each === merged)?.[0] };
  }

  readonly run: RunHook = (step, hook, merged = step.merged) => {
    const route = (this.#runs?.get(step)?.push(merged) ?? 0) - 2;
    if (!merged || this.#skippedRoutes?.get(step)?.has(route)) return;
    const callerError = step.caller?.error;
    if (callerError !== undefined) throw new HookFailure(step, `its caller function threw ${callerError}`);
    this.#running = step.plugin.kind.name;
    try {
      if ("error" in merged) throw new Error(`its merge threw ${String(merged.error)}`);
      const context = this.#context(step, plainData(merged.conf, "its configuration"));
      synchronous(
        hook(context, (listener) => this.add(step, "listeners", listener)),
        "a hook",
      );
    } catch (error) {
      throw new HookFailure(step, error, this.routeRun(step, route));
    } finally {
      this.#running = undefined;
    }
  };

  #noteFact(read: Read): void {
    if ("query" in read && this.#running) (this.#facts ??= []).push({ ...read, kind: this.#running });
  }

  /** Throws `HookFailure`, or whatever Envoy's rules have against the result. */
  build(builder: ResourceBuilder, hooks: readonly EffectivePolicy[], finishers: readonly EffectivePolicy[]): Built {
    this.#secrets = builder.secrets ?? NONE;
    const value = this.#draft(builder, hooks, finishers);
    if (!value) return { ...this.result(undefined), needs: [], backends: [] };
    if (builder.type === "listeners") this.#checkGuards(builder, hooks, finishers);
    if (builder.type === "listeners" && builder.direction) ignoreOtherUpgrades(value as Listener);
    if (builder.type === "clusters") checkClusterName(value as Cluster);
    if (builder.renamedFilters) checkRouteSettings(value, builder.renamedFilters);
    const whole = encodedWithSecrets(this.#scope, builder.type, value, this.#secrets);
    if (whole.name === "") throw new TypeError("the resource has no name");
    checkAnswerable(whole);
    const split = this.#split(builder, value as Listener, hooks, finishers);
    for (const need of builder.needs?.(whole) ?? NONE) this.need(withoutSettingsFor(split?.renamed ?? NONE, need));
    for (const need of split?.configs ?? NONE) this.need(need);
    let resource: BuiltResource = split
      ? encodedWithSecrets(this.#scope, "listeners", split.listener, this.#secrets)
      : whole;
    if (builder.addedBy) resource = { ...resource, added: true };
    if (builder.ifRejected)
      resource = { ...resource, ifRejected: encodedWithSecrets(this.#scope, builder.type, builder.ifRejected, NONE) };
    return this.result(resource, this.#unserved(builder, whole, hooks, finishers));
  }

  /**
   * For a listener that is closed for want of a Secret: builders that have its guards' filters refuse every request.
   * Its open connections would otherwise go on using the old data until they had drained.
   */
  refusals(
    builder: ResourceBuilder,
    hooks: readonly EffectivePolicy[],
    finishers: readonly EffectivePolicy[],
  ): ResourceBuilder[] {
    this.#assumesSecrets = true;
    try {
      const split = this.#split(builder, (this.#draft(builder, hooks, finishers) ?? {}) as Listener, hooks, finishers);
      return (split?.configs ?? NONE).flatMap(({ type, name, ifRejected }) =>
        ifRejected ? { key: `refusal ${name}`, type, name, make: () => ifRejected } : [],
      );
    } catch {
      // A guard has some other fault as well, so its filters' names cannot be known.
      return [];
    }
  }

  /** For a listener some of whose filters are to be sent apart, what is left of it, and those. */
  #split(
    builder: ResourceBuilder,
    draft: Listener,
    hooks: readonly EffectivePolicy[],
    finishers: readonly EffectivePolicy[],
  ) {
    const wanted = this.#discovered;
    if (!wanted?.length || builder.keepsFilters || !hasFilter(draft, wanted)) return undefined;
    const others = [...hooks, ...finishers].filter(({ plugin }) => !plugin.definition.guardsTraffic);
    let unguarded: Listener | undefined;
    try {
      if (others.length < hooks.length + finishers.length)
        unguarded = (this.#redraft(builder, hooks, finishers, others) ?? {}) as Listener;
    } catch {
      // Some hook relies on a guard's work, so any filter may be part of that.
      unguarded = {};
    }
    return discoverFilters(builder, draft, { wanted, secrets: this.#secrets, unguarded });
  }

  /** Nothing, if a plugin removed the resource. */
  #draft(
    builder: ResourceBuilder,
    hooks: readonly EffectivePolicy[],
    finishers: readonly EffectivePolicy[],
  ): Draft | undefined {
    if (builder.type === "routes") this.#runs = new Map(hooks.map((step) => [step, []]));
    if (builder.type === "listeners") this.#discovered = NONE;
    const value = builder.make(hooks, this.run);
    if (hooks.length > 0 && builder.type !== "listeners" && resourceName(value) !== nameOf(builder))
      throw new TypeError("its name was changed, but other resources refer to it by that");
    const finished = {
      type: FINISHED_TYPES[builder.type],
      direction: builder.direction,
      tags: builder.tags,
      value,
    } as Finished;
    let removed = false;
    const remove = () => void (removed = true);
    for (const step of finishers) {
      const { finish, finishes } = step.plugin.definition.proxy ?? {};
      if (builder.type === "secrets" || finishes?.includes(finished.type) === false) continue;
      this.run(step, (context) => finish?.(finished, { remove, ...context }));
      if (removed) return undefined;
    }
    return value;
  }

  /** The draft with only some of the plugins. What they ask for on the way is thrown away. */
  #redraft(
    builder: ResourceBuilder,
    hooks: readonly EffectivePolicy[],
    finishers: readonly EffectivePolicy[],
    only: readonly EffectivePolicy[],
  ) {
    const among = (steps: readonly EffectivePolicy[]) => steps.filter((step) => only.includes(step));
    return new HookRun(this.#scope, this.#skippedRoutes).#draft(builder, among(hooks), among(finishers));
  }

  /** A guard that cannot work on an inbound closes it. A rule for every outbound is rarely meant to cut off databases. */
  #checkGuards(
    builder: ResourceBuilder,
    hooks: readonly EffectivePolicy[],
    finishers: readonly EffectivePolicy[],
  ): void {
    for (const guard of [...hooks, ...finishers].filter(({ plugin }) => plugin.definition.guardsTraffic)) {
      const fault = placementFault(builder, (of, guarded) =>
        this.#redraft(of, hooks, finishers, guarded ? [guard] : []),
      );
      if (fault === undefined) continue;
      if (builder.direction === "inbound") throw new HookFailure(guard, fault);
      const kind = guard.plugin.kind.name;
      const message = `${kind} does not guard the listener ${JSON.stringify(builder.name)}: ${fault}`;
      this.#problems.push({ kind, severity: "warning", code: "no-effect", message });
    }
  }

  /** Each name is put down to the first plugin with which it appears. Those that make routes go first, as their hooks do. */
  #unserved(
    builder: ResourceBuilder,
    resource: EncodedResource,
    hooks: readonly EffectivePolicy[],
    finishers: readonly EffectivePolicy[],
  ) {
    const { codec } = this.#scope.environment;
    let left = uncoveredReferences(codec, builder, resource, [...this.#needs.values()]);
    if (left.length === 0) return undefined;
    const makesRoutes = ({ plugin }: EffectivePolicy) =>
      Number(!!plugin.definition[builder.direction ?? "outbound"]?.virtualHost);
    const steps = [...hooks.toSorted((a, b) => makesRoutes(b) - makesRoutes(a)), ...finishers];
    const unserved: Unserved[] = [];
    for (let count = 0; count <= steps.length && left.length > 0; count++) {
      const kind = steps[count - 1]?.plugin.kind.name ?? builder.addedBy;
      try {
        const partial = encodedResource(
          codec,
          builder.type,
          this.#redraft(builder, hooks, finishers, steps.slice(0, count)) ?? {},
        );
        if (kind) unserved.push(...left.filter((each) => refersTo(partial, each)).map((each) => ({ ...each, kind })));
        left = left.filter((each) => !refersTo(partial, each));
      } catch {
        // A later plugin made it valid, and so answers for it.
      }
    }
    return unserved.length > 0 ? unserved : undefined;
  }

  result(resource: BuiltResource | undefined, unserved?: readonly Unserved[]): Built {
    const [needs, backends] = [kept(this.#needs.values()), kept(this.#backends)];
    return { resource, needs, backends, unserved, problems: kept(this.#problems), facts: this.#facts, degraded: false };
  }

  #context(step: EffectivePolicy, conf: unknown): HookContext<unknown, unknown> {
    const scope = this.#scope;
    const kind = step.plugin.kind.name;
    return {
      conf,
      caller: step.caller?.value,
      mesh: (this.#mesh ??= scope.facts.context(
        scope.environment.isPreview ? (read) => this.#noteFact(read) : undefined,
      )),
      useCluster: (destination) => {
        if (!destination || !isResolved(destination))
          throw new TypeError("useCluster takes a destination from mesh.destination()");
        this.#backends.add(destination);
        this.need(clusterBuilder(scope, destination));
        return destination.cluster;
      },
      addCluster: (cluster) => {
        this.add(step, "clusters", cluster);
        return cluster.name ?? "";
      },
      useSecret: (ref) => {
        const builder = genericSecretBuilder(usableSecret(scope, ref, this.#assumesSecrets));
        this.need(builder);
        return sdsSource(builder.name);
      },
      useSecretData: (ref) => {
        const secret = usableSecret(scope, ref, this.#assumesSecrets);
        if (!this.#secrets.includes(secret)) this.#secrets = [...this.#secrets, secret];
        return placeholderOf(secret);
      },
      discoverFilter: (name) => {
        if (!this.#discovered) throw new TypeError("discoverFilter works only in a hook that is given a listener");
        if (typeof name !== "string") throw new TypeError("discoverFilter takes a filter's name");
        this.#discovered = [...this.#discovered, name];
      },
      warn: (message, code = "no-effect") => void this.#problems.push({ kind, severity: "warning", code, message }),
    };
  }
}
