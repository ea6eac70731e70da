// Gateway API's HTTPRoute and GRPCRoute. Matches and filters come out as a MeshHTTPRoute has them.
import { z } from "zod";
import { quoted } from "../../model/diagnostic.ts";
import {
  checkRewrites,
  FILTER_FIELDS,
  filterFields,
  match,
  overriddenFilter,
  type Match,
} from "../../plugins/mesh-http-route/conf.ts";
import { field } from "../../policy/index.ts";

export const GATEWAY_GROUP = "gateway.networking.k8s.io";

const reference = {
  group: z.string().optional(),
  kind: z.string().optional(),
  namespace: field.text.optional(),
  name: field.text,
  port: field.port.optional(),
};

const parentRef = z.object({ ...reference, sectionName: field.text.optional() });

/** An API server fills in Gateway API's own group where a parent has none. */
export const isServiceParent = ({ group = "", kind }: { group?: unknown; kind?: unknown }): boolean =>
  kind === "Service" && ["", "core", GATEWAY_GROUP].some((each) => each === group);

const mirror = z
  .object({
    backendRef: z.object(reference),
    percent: field.percentage.optional(),
    fraction: z
      .object({ numerator: field.count, denominator: field.count.min(1).default(100) })
      .refine((each) => each.numerator <= each.denominator, "is more than 1; lower its numerator")
      .optional(),
  })
  .refine((each) => each.percent === undefined || !each.fraction, "has both percent and fraction; keep one");

const FOREIGN_FILTERS = { CORS: "cors", ExtensionRef: "extensionRef", ExternalAuth: "externalAuth" };

const filter = z
  .object({
    ...filterFields,
    type: z.enum(Object.keys({ ...FILTER_FIELDS, ...FOREIGN_FILTERS })),
    requestMirror: mirror.optional(),
    cors: z.unknown().optional(),
    extensionRef: z.unknown().optional(),
    externalAuth: z.unknown().optional(),
  })
  .superRefine(field.chosenByType({ ...FILTER_FIELDS, ...FOREIGN_FILTERS }));

const filters = field.caution(z.array(filter).max(16), "no-effect", overriddenFilter).default([]);

const matchType = z.enum(["Exact", "RegularExpression"]).default("Exact");
const valueMatches = z
  .array(z.object({ type: matchType, name: field.text, value: field.text }))
  .max(16)
  .default([]);

/** Of several matches on one name, only the first counts. */
const firstOfEach = <Item extends { name: string }>(items: readonly Item[] = []) =>
  items.filter(({ name }, index) => items.findIndex((other) => other.name === name) === index);

const withoutRepeats = match.transform((each): Match => ({
  ...each,
  headers: firstOfEach(each.headers),
  queryParams: firstOfEach(each.queryParams),
}));

const httpMatch = z
  .object({
    path: z.object({ type: z.string().default("PathPrefix"), value: z.string().default("/") }).prefault({}),
    method: z.string().optional(),
    headers: valueMatches,
    queryParams: valueMatches,
  })
  .transform((each): unknown => each)
  .pipe(withoutRepeats);

const unanchored = (regex: string) => (regex ? `(?:${regex.replace(/^\^|(?<!\\)\$$/g, "")})` : "[^/]+");

/** A call's path is `/<service>/<method>`. The precedence of these paths is also the one that GRPCRoute asks for. */
const methodPath = z
  .object({ type: matchType, service: z.string().default(""), method: z.string().default("") })
  .transform(({ type, ...names }, context) => {
    const refuse = (message: string, ...path: string[]) => context.addIssue({ code: "custom", path, message });
    if (!names.service && !names.method) refuse("names no service and no method; add one, or remove this");
    for (const [key, name] of Object.entries(names).filter(([, each]) => each !== "")) {
      if (type !== "Exact")
        for (const each of field.regex.safeParse(name).error?.issues ?? []) refuse(each.message, key);
      else if (!(key === "service" ? /^[\w.]+$/ : /^\w+$/).test(name))
        refuse(`${quoted(name)} is not the name of a gRPC ${key}; write it as the .proto file has it`, key);
    }
    const { service, method } = names;
    if (type !== "Exact" || !service)
      return { type: "RegularExpression", value: `/${unanchored(service)}/${unanchored(method)}` };
    return { type: method ? "Exact" : "PathPrefix", value: `/${service.replace(/^\./, "")}/${method}` };
  });

const grpcMatch = z
  .object({ method: methodPath.optional(), headers: valueMatches })
  .transform(({ method, headers }): unknown => ({ path: method, headers }))
  .pipe(withoutRepeats);

const ruleFields = (matchSchema: z.ZodType<Match>) => ({
  name: field.text.optional(),
  matches: z
    .array(matchSchema)
    .max(64)
    .default([])
    .transform((list): Match[] => (list.length > 0 ? list : [{}])),
  filters,
  backendRefs: z
    .array(z.object({ ...reference, weight: field.count.default(1), filters }))
    .max(16)
    .default([]),
  sessionPersistence: field
    .unsupported(z.unknown(), "session persistence is set by a MeshLoadBalancingStrategy")
    .optional(),
});

const httpRule = z
  .object({
    ...ruleFields(httpMatch),
    timeouts: z
      .object({
        request: field.duration
          .refine((value) => value === "0s" || Number.parseFloat(value) >= 0.001, 'is too short; write "1ms" or more')
          .optional(),
        backendRequest: field.unsupported(field.duration, "a try's timeout is a MeshRetry's perTryTimeout").optional(),
      })
      .optional(),
    retry: field.unsupported(z.unknown(), "retries are set by a MeshRetry").optional(),
  })
  .superRefine((rule, context) => checkRewrites(rule.matches, rule.filters, ["filters"], context));

export type RouteRule = Omit<z.output<typeof httpRule>, "retry">;

const withoutBackend = (rule: RouteRule) =>
  rule.backendRefs.length > 0 || rule.filters.some((each) => each.requestRedirect)
    ? undefined
    : "has no backendRefs, so the requests that it matches fail; to pass them on, name the parent as a backend";

const routeSpec = (rule: z.ZodType<RouteRule>) =>
  z.object({
    parentRefs: z.array(parentRef).max(32),
    // These two are for the parents that are Gateways.
    hostnames: z.array(z.string()).default([]),
    useDefaultGateways: z.string().optional(),
    rules: z
      .array(field.caution(rule, "risky", withoutBackend))
      .max(16)
      .prefault([{}]),
  });

export const ROUTE_SCHEMAS = { HTTPRoute: routeSpec(httpRule), GRPCRoute: routeSpec(z.object(ruleFields(grpcMatch))) };

export type RouteSpec = z.output<ReturnType<typeof routeSpec>>;
export type ParentRef = z.output<typeof parentRef>;
export type RouteFilter = z.output<typeof filter>;
