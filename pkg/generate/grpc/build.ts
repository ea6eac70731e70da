// Plugins build what Envoy would get, so they need know nothing of gRPC. This turns the result into what gRPC is sent.
import { contentHash, decodedResource, encodedResource, type EncodedResource } from "../../envoy/resource.ts";
import type { ResourceType, ResourceTypes } from "../../envoy/types.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { buildResource, type Built, type Problem } from "../hooks/build.ts";
import { refersTo } from "../hooks/unserved.ts";
import type { EffectivePolicy } from "../plan/effective-policies.ts";
import { nameOf, type ResourceBuilder } from "../resources/builder.ts";
import type { Scope } from "../scope.ts";
import { lossKey, lostCallerDuties, lostSettings, type Steps, type Trial } from "./blame.ts";
import { grpcAssignment, grpcCluster, HOST_NAMES, type Companion } from "./clusters.ts";
import { Losses } from "./fields.ts";
import { grpcListener, grpcRoutes, REFUSED, singleRoute } from "./routes.ts";

type Json = ResourceTypes[ResourceType];

interface Translation extends Trial {
  readonly value: Json;
  readonly companions: readonly Companion[];
}

/** With no resource, the result carries no traffic. To leave it out would not do, since a client may ignore deletions. */
function translation(scope: Scope, type: ResourceType, name: string, resource?: EncodedResource): Translation {
  const losses = new Losses();
  const companions: Companion[] = [];
  const decoded = <Type extends ResourceType>(as: Type) =>
    resource && decodedResource(scope.environment.codec, as, resource);
  const translate: Record<ResourceType, () => Json> = {
    listeners: () => grpcListener({ ...decoded("listeners"), name }, losses),
    routes: () => grpcRoutes({ ...(decoded("routes") ?? singleRoute(name)), name }, losses),
    clusters: () => grpcCluster({ ...decoded("clusters"), name }, losses, companions),
    endpoints: () => grpcAssignment({ ...decoded("endpoints"), clusterName: name }, losses),
    secrets: () => ({ name }),
    extensionConfigs: () => ({ name }),
    runtimes: () => ({ name }),
  };
  const value = translate[type]();
  return { value, companions, losses: losses.all, output: JSON.stringify([value, companions]) };
}

/** A builder for something that is already in gRPC's form, and that no plugin sees. */
function finalBuilder(
  type: ResourceType,
  value: Json,
  needs: ResourceBuilder[] = [],
): ResourceBuilder & { final: true } {
  return {
    key: `grpc ${type} ${contentHash(JSON.stringify(value))} ${needs.map(({ key }) => key).join()}`,
    type,
    final: true,
    make: () => value,
    needs: () => needs,
  };
}

/** A listener, or a cluster, whose every call fails. */
export function refusingBuilder(scope: Scope, type: "listeners" | "clusters", name: string): ResourceBuilder {
  const { value, companions } = translation(scope, type, name);
  const needs = companions.map((each) => finalBuilder(each.type, each.value));
  return finalBuilder(type, value, type === "listeners" ? [refusingBuilder(scope, "clusters", REFUSED)] : needs);
}

/** Not what only a lost setting used, such as a mirror's cluster. */
function stillNeeded(resource: EncodedResource, need: ResourceBuilder): boolean {
  if (need.type === "endpoints") return resource.assignment !== undefined;
  return (need.type === "clusters" || need.type === "routes") && resource[need.type].includes(nameOf(need));
}

/** The plugins that keep traffic out, or encrypt it, by some means that gRPC loses. */
function unenforced(steps: Steps, actual: Trial, tryWith: (steps: Steps) => Trial): EffectivePolicy[] {
  const only = (wanted: (effective: EffectivePolicy) => boolean) =>
    tryWith({ hooks: steps.hooks.filter(wanted), finishers: steps.finishers.filter(wanted) });
  const exceeds = (trial: Trial, other: Trial) => {
    const known = new Set(other.losses.map(lossKey));
    return trial.losses.some((loss) => !known.has(lossKey(loss)));
  };
  return [...steps.hooks, ...steps.finishers].filter((effective) => {
    const [others, alone] = [() => only((each) => each !== effective), () => only((each) => each === effective)];
    // Alone as well, since another plugin may happen to set the same thing.
    if (effective.plugin.definition.guardsTraffic)
      return (
        exceeds(actual, others()) ||
        exceeds(
          alone(),
          only(() => false),
        )
      );
    return losesTls(actual) && losesTls(alone());
  });
}

const losesTls = ({ losses }: Trial) => losses.some(({ field }) => field.startsWith("transportSocket"));

export const unenforcedProblem = (kind: string | undefined): Problem => ({
  kind,
  severity: "error",
  code: "unsupported",
  message: `${kind ?? "TLS"} protects traffic in a way that proxyless gRPC clients cannot, so their calls that it covers fail; aim it at other proxies, or give these an Envoy`,
});

/** What Envoy would get, but with every filter in its listener, since gRPC has no ECDS. */
const buildWhole = (scope: Scope, builder: ResourceBuilder, { hooks, finishers }: Steps) =>
  buildResource(scope, { ...builder, keepsFilters: true }, hooks, finishers);

function trialsOf(scope: Scope, builder: ResourceBuilder): (steps: Steps) => Trial {
  const name = nameOf(builder);
  return (steps) => {
    const { resource, problems } = buildWhole(scope, builder, steps);
    const failed = problems.some(({ severity }) => severity === "error");
    return { ...translation(scope, builder.type, name, resource), failed };
  };
}

export interface GrpcBuilt extends Built {
  /** Nothing if there is no more to report. */
  readonly trial?: Trial | undefined;
}

export function buildForGrpc(scope: Scope, builder: ResourceBuilder, steps: Steps): GrpcBuilt {
  if ("final" in builder) return buildResource(scope, builder, [], []);
  const forEnvoy = buildWhole(scope, builder, steps);
  const [name, problems] = [nameOf(builder), [...forEnvoy.problems]];
  const actual = translation(scope, builder.type, name, forEnvoy.resource);
  const kinds: (string | undefined)[] = unenforced(steps, actual, trialsOf(scope, builder)).map(
    ({ plugin }) => plugin.kind.name,
  );
  if (kinds.length === 0 && losesTls(actual)) kinds.push(undefined);
  problems.push(...kinds.map(unenforcedProblem));
  if (actual.losses.some(({ field }) => field === HOST_NAMES)) {
    const message =
      "proxyless gRPC clients try its endpoints in order, as they cannot balance between host names; use one name, or IP addresses";
    problems.push({ kind: undefined, severity: "warning", code: "unsupported", message });
  }

  const closed = kinds.length > 0;
  const { value, companions } = closed ? translation(scope, builder.type, name) : actual;
  const resource = encodedResource(scope.environment.codec, builder.type, value);
  const needs = [
    ...(closed ? [] : forEnvoy.needs.filter((need) => stillNeeded(resource, need))),
    ...companions.map((each) => finalBuilder(each.type, each.value)),
    ...(resource.clusters.includes(REFUSED) ? [refusingBuilder(scope, "clusters", REFUSED)] : []),
  ];
  // A closed resource must not give way to a last good one that was open.
  return {
    resource,
    needs,
    unserved: forEnvoy.unserved?.filter((each) => refersTo(resource, each)),
    problems,
    degraded: forEnvoy.degraded && !closed,
    trial: problems.some(({ severity }) => severity === "error") ? undefined : actual,
  };
}

/** The warnings for what users' policies set and gRPC goes without. */
export function grpcFindings(scope: Scope, builder: ResourceBuilder, steps: Steps, { trial }: GrpcBuilt): Finding[] {
  const tryWith = trialsOf(scope, builder);
  return trial ? [...lostSettings(steps, trial, tryWith), ...lostCallerDuties(scope, steps, tryWith)] : [];
}
