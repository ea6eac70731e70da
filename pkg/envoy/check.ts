import protobuf from "protobufjs";
import { isObject } from "../util/plain.ts";
import { messageNamed } from "./api/merge.ts";
import { sourceCheckOf, type SourceCheck } from "./config-sources.ts";
import { regexProblem } from "./regex.ts";
import { ruleProblem, type Rules } from "./rules.ts";

/** A message that Envoy would reject. `field` is the path to the fault, such as `virtualHosts[0].domains`. */
export class EnvoyConfigError extends Error {
  override readonly name = "EnvoyConfigError";
  readonly field: string;
  readonly problem: string;

  constructor(field: string, problem: string, subject = "") {
    super([subject, field, problem].filter(Boolean).join(": "));
    this.field = field;
    this.problem = problem;
  }
}

/** The names of the other resources that a message uses. */
export interface References {
  clusters: string[];
  routes: string[];
  secrets: string[];
  /** Says what it asks our server for in vain, if anything. */
  unanswerable?: string | undefined;
}

type NamedType = "clusters" | "routes" | "secrets";

/** For messages that users write. */
export interface Leniency {
  /** Required fields may be missing. */
  readonly partial?: boolean;
  /** Reads other spellings of a duration. */
  readonly duration?: (written: unknown) => string | undefined;
}

const REFERENCES: Record<string, NamedType> = {
  ".envoy.config.route.v3.RouteAction.cluster": "clusters",
  ".envoy.config.route.v3.RouteAction.RequestMirrorPolicy.cluster": "clusters",
  ".envoy.config.route.v3.WeightedCluster.ClusterWeight.name": "clusters",
  ".envoy.config.core.v3.GrpcService.EnvoyGrpc.clusterName": "clusters",
  ".envoy.config.core.v3.HttpUri.cluster": "clusters",
  ".envoy.config.trace.v3.DatadogConfig.collectorCluster": "clusters",
  ".envoy.config.trace.v3.ZipkinConfig.collectorCluster": "clusters",
  ".envoy.extensions.filters.http.cache_v2.v3.CacheV2Config.overrideUpstreamCluster": "clusters",
  ".envoy.extensions.filters.network.dubbo_proxy.v3.RouteAction.cluster": "clusters",
  ".envoy.extensions.filters.network.redis_proxy.v3.RedisProxy.PrefixRoutes.Route.cluster": "clusters",
  ".envoy.extensions.filters.network.redis_proxy.v3.RedisProxy.PrefixRoutes.Route.ReadCommandPolicy.cluster":
    "clusters",
  ".envoy.extensions.filters.network.redis_proxy.v3.RedisProxy.PrefixRoutes.Route.RequestMirrorPolicy.cluster":
    "clusters",
  ".envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy.cluster": "clusters",
  ".envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy.WeightedCluster.ClusterWeight.name": "clusters",
  ".envoy.extensions.filters.network.thrift_proxy.v3.RouteAction.cluster": "clusters",
  ".envoy.extensions.filters.network.thrift_proxy.v3.RouteAction.RequestMirrorPolicy.cluster": "clusters",
  ".envoy.extensions.filters.network.thrift_proxy.v3.WeightedCluster.ClusterWeight.name": "clusters",
  ".envoy.extensions.filters.udp.udp_proxy.v3.Route.cluster": "clusters",
  ".envoy.extensions.filters.udp.udp_proxy.v3.UdpProxyConfig.cluster": "clusters",
  ".envoy.extensions.router.cluster_specifiers.lua.v3.LuaConfig.defaultCluster": "clusters",
  ".envoy.extensions.router.cluster_specifiers.priority_group.v3.ClusterWeight.clusterName": "clusters",
  ".envoy.extensions.filters.network.http_connection_manager.v3.Rds.routeConfigName": "routes",
  ".envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig.name": "secrets",
};

const MAX_DEPTH = 64;
const DURATION = /^\d{1,12}(\.\d{1,9})?s$/;

export interface FieldPlan {
  field: protobuf.Field;
  rules: Rules | undefined;
  reference: NamedType | undefined;
  checkSource: SourceCheck | undefined;
  isRegex: boolean;
}

interface TypePlan {
  byName: Map<string, FieldPlan>;
  /** Fields that break a rule when left unset, and how. */
  needed: [name: string, problem: string][];
  neededOneofs: string[][];
}

type JsonObject = Record<string, unknown>;

function unsetValue(field: protobuf.Field): unknown {
  if (field.repeated) return [];
  if (field.map) return {};
  if (field.resolvedType instanceof protobuf.Type) return undefined;
  return field.type === "string" || field.type === "bytes" ? "" : field.type === "bool" ? false : 0;
}

export function typePlan(type: protobuf.Type): TypePlan {
  const plan: TypePlan = { byName: new Map(), needed: [], neededOneofs: [] };
  for (const field of type.fieldsArray) {
    const rules: Rules | undefined = field.options?.rules;
    const isRegex = field.fullName.endsWith(".RegexMatcher.regex");
    const reference = REFERENCES[field.fullName] ?? field.options?.reference;
    const fieldPlan = { field, rules, reference, isRegex, checkSource: sourceCheckOf(field) };
    plan.byName.set(field.jsonName, fieldPlan).set(field.protoName, fieldPlan);
    const problem = field.partOf ? undefined : ruleProblem(rules, unsetValue(field));
    if (problem !== undefined) plan.needed.push([field.jsonName, problem]);
  }
  for (const oneof of type.oneofsArray) {
    if (oneof.options?.needed) plan.neededOneofs.push(oneof.fieldsArray.map((field) => field.jsonName));
  }
  return plan;
}

const sortedEntries = (value: JsonObject) => Object.entries(value).toSorted(([a], [b]) => (a < b ? -1 : 1));

function sortedJson(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sortedJson);
  if (!isObject(value)) return value;
  return Object.fromEntries(
    sortedEntries(value).flatMap(([key, item]) => (item === undefined ? [] : [[key, sortedJson(item)]])),
  );
}

const join = (path: string, key: string) => (path === "" ? key : `${path}.${key}`);

function enforce(problem: string | undefined, path: string): void {
  if (problem !== undefined) throw new EnvoyConfigError(path, problem);
}

/**
 * Checks proto3 JSON against the protos' rules. It returns a copy in one canonical form,
 * lowerCamelCase with sorted map keys, so that equal messages encode to equal bytes.
 * The `hint` is added to the error for a field or a type that the API lacks.
 */
export function createChecker(
  root: protobuf.Root,
  hint = "",
): (type: protobuf.Type, json: unknown, references: References, leniency?: Leniency) => JsonObject {
  const plans = new Map<protobuf.Type, TypePlan>();
  let found: References;
  let allowed: Leniency;

  function message(type: protobuf.Type, json: unknown, path: string, depth: number): JsonObject {
    if (!isObject(json)) throw new EnvoyConfigError(path, "must be an object");
    if (depth > MAX_DEPTH) throw new EnvoyConfigError(path, `is nested more than ${MAX_DEPTH} deep`);
    let plan = plans.get(type);
    if (!plan) plans.set(type, (plan = typePlan(type)));
    const out: JsonObject = {};
    for (const key in json) {
      const value = json[key];
      if (value === undefined || value === null) continue;
      const fieldPlan = plan.byName.get(key);
      if (!fieldPlan) throw new EnvoyConfigError(join(path, key), `is not a field of ${type.name}${hint}`);
      out[fieldPlan.field.jsonName] = fieldValue(fieldPlan, value, join(path, key), depth);
    }
    if (allowed.partial) return out;
    for (const [name, problem] of plan.needed) if (!(name in out)) enforce(problem, join(path, name));
    for (const names of plan.neededOneofs) {
      if (!names.some((name) => name in out)) enforce(`needs one of ${names.join(", ")}`, path);
    }
    return out;
  }

  function fieldValue(plan: FieldPlan, value: unknown, path: string, depth: number): unknown {
    const { field, rules } = plan;
    if (!field.repeated && !field.map) return single(plan, rules, value, path, depth);
    enforce(ruleProblem(rules, value), path);
    if (field.repeated) {
      if (!Array.isArray(value)) throw new EnvoyConfigError(path, "must be a list");
      return value.map((item, index) => single(plan, rules?.repeated?.items, item, `${path}[${index}]`, depth));
    }
    if (!isObject(value)) throw new EnvoyConfigError(path, "must be an object");
    return Object.fromEntries(
      sortedEntries(value).map(([key, item]) => {
        enforce(ruleProblem(rules?.map?.keys, key), join(path, key));
        return [key, single(plan, rules?.map?.values, item, join(path, key), depth)];
      }),
    );
  }

  function single(plan: FieldPlan, rules: Rules | undefined, value: unknown, path: string, depth: number): unknown {
    const type = plan.field.resolvedType;
    if (type instanceof protobuf.Enum) {
      const number = typeof value === "string" ? type.values[value] : value;
      if (typeof number !== "number" || !(number in type.valuesById))
        enforce(`must be one of ${Object.keys(type.values).join(", ")}`, path);
      enforce(ruleProblem(rules, number), path);
      return value;
    }
    if (type) {
      const checked = nested(type, value, path, depth + 1);
      enforce(ruleProblem(rules, checked), path);
      if (plan.checkSource) found.unanswerable ??= plan.checkSource(checked);
      return checked;
    }
    enforce(ruleProblem(rules, value), path);
    if (typeof value === "string") {
      if (plan.isRegex) enforce(regexProblem(value), path);
      if (plan.reference && !found[plan.reference].includes(value)) found[plan.reference].push(value);
    }
    return value;
  }

  function nested(type: protobuf.Type, value: unknown, path: string, depth: number): unknown {
    if (type.parent?.name !== "protobuf") return message(type, value, path, depth);
    if (type.name === "Any") return any(value, path, depth);
    if (type.name !== "Duration") return sortedJson(value);
    const duration = allowed.duration?.(value) ?? value;
    if (!(typeof duration === "string" && DURATION.test(duration)))
      enforce(`must be a number of seconds such as "0.25s", not ${JSON.stringify(value)}`, path);
    return duration;
  }

  function any(value: unknown, path: string, depth: number): JsonObject {
    const { "@type": url, ...body } = isObject(value) ? value : {};
    if (typeof url !== "string") throw new EnvoyConfigError(path, 'needs an "@type"');
    const type = messageNamed(root, url.slice(url.lastIndexOf("/") + 1));
    if (!type)
      throw new EnvoyConfigError(
        path,
        `has the unknown type ${url}${hint}; register its proto, or use xds.type.v3.TypedStruct`,
      );
    if (type.parent?.name === "protobuf") return { "@type": url, value: sortedJson(body.value) };
    return { "@type": url, ...message(type, body, path, depth) };
  }

  return (type, json, references, leniency = {}) => {
    found = references;
    allowed = leniency;
    return message(type, json, "", 0);
  };
}
