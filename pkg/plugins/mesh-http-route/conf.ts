import { field, z, type Duration, type WeightedBackendRef } from "../../policy/index.ts";

const path = z
  .string()
  .regex(/^\/[^\s\p{Cc}?#]*$/u, 'is not a path; start it with "/", and leave out spaces, "?" and "#"');

/** Checks `value` by the schema that its `type` calls for. */
function checkValue(schema: z.ZodType, value: string, context: z.RefinementCtx): void {
  for (const { message } of schema.safeParse(value).error?.issues ?? [])
    context.addIssue({ code: "custom", path: ["value"], message });
}

export const match = z.object({
  path: z
    .object({ type: z.enum(["Exact", "PathPrefix", "RegularExpression"]), value: z.string() })
    .superRefine(({ type, value }, context) =>
      checkValue(type === "RegularExpression" ? field.regex : path, value, context),
    )
    .optional(),
  method: z.enum(["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"]).optional(),
  queryParams: z
    .array(
      z
        .object({ type: z.enum(["Exact", "RegularExpression"]), name: z.string().min(1).max(1024), value: field.text })
        .superRefine(({ type, value }, context) =>
          checkValue(type === "RegularExpression" ? field.regex : z.string(), value, context),
        ),
    )
    .optional(),
  headers: z.array(field.headerMatch).optional(),
});

const pathChange = z
  .object({
    type: z.enum(["ReplaceFullPath", "ReplacePrefixMatch"]),
    replaceFullPath: path.optional(),
    replacePrefixMatch: z.literal("").or(path).optional(),
  })
  .superRefine(field.chosenByType({ ReplaceFullPath: "replaceFullPath", ReplacePrefixMatch: "replacePrefixMatch" }));

const headerModifier = field.headerChanges.extend({ remove: z.array(field.changeableHeaderName).max(16).optional() });

export const FILTER_FIELDS = {
  RequestHeaderModifier: "requestHeaderModifier",
  ResponseHeaderModifier: "responseHeaderModifier",
  RequestRedirect: "requestRedirect",
  URLRewrite: "urlRewrite",
  RequestMirror: "requestMirror",
} as const;

/** Those that Gateway API writes alike. */
export const filterFields = {
  requestHeaderModifier: headerModifier.optional(),
  responseHeaderModifier: headerModifier.optional(),
  requestRedirect: z
    .object({
      scheme: z.enum(["http", "https"]).optional(),
      hostname: field.hostname.optional(),
      path: pathChange.optional(),
      port: field.port.optional(),
      statusCode: z.literal([301, 302, 303, 307, 308]).default(302),
    })
    .optional(),
  urlRewrite: z
    .object({
      hostname: field.hostname.optional(),
      path: pathChange.optional(),
      hostToBackendHostname: field
        .unsupported(field.flag, "this is for built-in gateways", { when: (on) => on })
        .optional(),
    })
    .optional(),
};

const filter = z
  .object({
    type: z.enum(["RequestHeaderModifier", "ResponseHeaderModifier", "RequestRedirect", "URLRewrite", "RequestMirror"]),
    ...filterFields,
    requestMirror: z.object({ backendRef: field.backendRef, percentage: field.percentage.optional() }).optional(),
  })
  .superRefine(field.chosenByType(FILTER_FIELDS));

type PathFilter = Pick<Filter, "urlRewrite" | "requestRedirect">;

/** Names a filter that another one leaves without effect. */
export function overriddenFilter(filters: readonly (PathFilter & { requestMirror?: unknown })[]): string | undefined {
  const redirect = filters.findLastIndex((each) => each.requestRedirect);
  const unused = filters.findIndex(
    (each, index) => index !== redirect && (each.requestRedirect ?? each.urlRewrite ?? each.requestMirror),
  );
  if (redirect !== -1 && unused !== -1)
    return `filters[${unused}] has no effect, since filters[${redirect}] answers with a redirect; remove one of them`;
  for (const part of ["path", "hostname"] as const) {
    const [first, second] = filters.flatMap((each, index) => (each.urlRewrite?.[part] ? [index] : []));
    if (second !== undefined)
      return `filters[${second}] replaces the ${part} rewrite of filters[${first}], since a request is rewritten once; remove one of them`;
  }
  return undefined;
}

export function checkRewrites(
  matches: readonly Match[],
  filters: readonly PathFilter[],
  at: readonly string[],
  context: z.RefinementCtx,
): void {
  const index = filters.findIndex(
    (each) => (each.urlRewrite ?? each.requestRedirect)?.path?.type === "ReplacePrefixMatch",
  );
  if (index === -1 || matches.every((each) => !each.path || each.path.type === "PathPrefix")) return;
  const message = "replaces a prefix, but a match has none; use type PathPrefix in every match";
  context.addIssue({ code: "custom", path: [...at, index], message });
}

const rule = z
  .object({
    matches: z.array(match).min(1),
    default: z
      .object({
        filters: field.caution(z.array(filter), "no-effect", overriddenFilter).optional(),
        backendRefs: z.array(field.backendRef).optional(),
      })
      .default({}),
  })
  .superRefine(({ matches, default: { filters = [] } }, context) =>
    checkRewrites(matches, filters, ["default", "filters"], context),
  );

export const conf = z.object({
  hostnames: field.unsupported(z.array(z.string()), "hostnames are for built-in gateways").optional(),
  rules: field.httpOnly(z.array(rule)),
});

export type Match = z.output<typeof match>;
export type Filter = z.output<typeof filter>;
type Rule = z.output<typeof rule>;
export type PathChange = z.output<typeof pathChange>;

/** A rule that comes from Gateway API, which can say more than a MeshHTTPRoute. */
export interface GatewayRule extends Rule {
  default: {
    filters?: Filter[] | undefined;
    backendRefs?: (WeightedBackendRef & { filters?: Filter[] })[] | undefined;
    timeouts?: { request: Duration } | undefined;
  };
}

export type GatewayKind = "HTTPRoute" | "GRPCRoute";

/** A `to` entry. One that is derived from an HTTPRoute or a GRPCRoute has `gateway`. */
export interface RouteConf {
  rules: GatewayRule[];
  gateway?: { kind: GatewayKind; createdAt: number; isConsumer: boolean };
}
