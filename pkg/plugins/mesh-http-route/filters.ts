import { headersToAdd, type HookContext, type Origin, type Route } from "../../policy/index.ts";
import type { Filter, PathChange } from "./conf.ts";

const REDIRECT_CODES = {
  301: "MOVED_PERMANENTLY",
  302: "FOUND",
  303: "SEE_OTHER",
  307: "TEMPORARY_REDIRECT",
  308: "PERMANENT_REDIRECT",
} as const;

const USUAL_PORTS = { http: 80, https: 443 };

/** What takes the place of the matched prefix, so that no slash is doubled or lost. */
function prefixReplacement({ match }: Route, replacement: string): string {
  const stem = replacement.replace(/\/+$/, "");
  return match?.prefix === undefined ? stem || "/" : `${stem}/`;
}

function rewrite(route: Route, { replaceFullPath, replacePrefixMatch = "" }: PathChange) {
  if (replaceFullPath === undefined) return { prefixRewrite: prefixReplacement(route, replacePrefixMatch) };
  return { regexRewrite: { pattern: { regex: "^.*$" }, substitution: replaceFullPath.replaceAll("\\", "\\\\") } };
}

export function applyFilter(
  route: Route,
  filter: Filter,
  origin: Origin | undefined,
  { mesh, useCluster }: HookContext<unknown, unknown>,
): void {
  const {
    requestHeaderModifier: request,
    responseHeaderModifier: response,
    requestRedirect: redirect,
    urlRewrite,
    requestMirror: mirror,
  } = filter;
  if (request) {
    (route.requestHeadersToAdd ??= []).push(...headersToAdd(request));
    (route.requestHeadersToRemove ??= []).push(...(request.remove ?? []));
  }
  if (response) {
    (route.responseHeadersToAdd ??= []).push(...headersToAdd(response));
    (route.responseHeadersToRemove ??= []).push(...(response.remove ?? []));
  }
  if (redirect) {
    const { scheme, hostname, port, path, statusCode } = redirect;
    delete route.route;
    route.redirect = {
      schemeRedirect: scheme,
      hostRedirect: hostname,
      // Unless the host is replaced, Envoy keeps the request's port, which belongs to the old scheme.
      portRedirect: port ?? (scheme && !hostname ? USUAL_PORTS[scheme] : undefined),
      responseCode: REDIRECT_CODES[statusCode],
      ...(path && (path.replaceFullPath === undefined ? rewrite(route, path) : { pathRedirect: path.replaceFullPath })),
    };
  }
  if (urlRewrite && route.route) {
    route.route.hostRewriteLiteral = urlRewrite.hostname ?? route.route.hostRewriteLiteral;
    // Envoy takes only one kind of path rewrite, so a later one replaces an earlier.
    if (urlRewrite.path)
      Object.assign(
        route.route,
        { prefixRewrite: undefined, regexRewrite: undefined },
        rewrite(route, urlRewrite.path),
      );
  }
  const copyTo = mirror && mesh.destination(mirror.backendRef, origin);
  if (copyTo && route.route) {
    const numerator = Math.round((mirror.percentage ?? 100) * 10_000);
    (route.route.requestMirrorPolicies ??= []).push({
      cluster: useCluster(copyTo),
      runtimeFraction: { defaultValue: { numerator, denominator: "MILLION" } },
    });
  }
}
