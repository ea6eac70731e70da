import { headerMatcher, type Message } from "../../policy/index.ts";
import type { Match } from "./conf.ts";

type RouteMatch = Message<"envoy.config.route.v3.RouteMatch">;

const EVERY_PATH = { type: "PathPrefix", value: "/" } as const;
const PATH_TYPES = ["Exact", "PathPrefix", "RegularExpression"];

/** Gateway API's precedence, as in Kuma: the more specific match goes first, whichever rule it is in. */
export function bySpecificity(a: Match, b: Match): number {
  const [pathA, pathB] = [a.path ?? EVERY_PATH, b.path ?? EVERY_PATH];
  // A prefix of "/" says nothing, so it must not hide the regular expressions.
  const rank = ({ type, value }: NonNullable<Match["path"]>) =>
    type === "PathPrefix" && value === "/" ? PATH_TYPES.length : PATH_TYPES.indexOf(type);
  return (
    rank(pathA) - rank(pathB) ||
    pathB.value.length - pathA.value.length ||
    Number(b.method !== undefined) - Number(a.method !== undefined) ||
    (b.headers?.length ?? 0) - (a.headers?.length ?? 0) ||
    (b.queryParams?.length ?? 0) - (a.queryParams?.length ?? 0)
  );
}

export function matchesEverything({ path = EVERY_PATH, method, headers = [], queryParams = [] }: Match): boolean {
  return path.type === "PathPrefix" && path.value === "/" && !method && headers.length + queryParams.length === 0;
}

function pathMatches({ type, value }: NonNullable<Match["path"]>): RouteMatch[] {
  if (type === "Exact") return [{ path: value }];
  if (type === "RegularExpression") return [{ safeRegex: { regex: value } }];
  // A prefix matches whole segments: /api covers /api and /api/x, but not /apix.
  const stem = value.replace(/\/+$/, "");
  return stem === "" ? [{ prefix: "/" }] : [{ path: stem }, { prefix: `${stem}/` }];
}

export function routeMatches({ path = EVERY_PATH, method, headers = [], queryParams = [] }: Match): RouteMatch[] {
  return pathMatches(path).map((match) => ({
    ...match,
    headers: [...(method ? [{ name: ":method", stringMatch: { exact: method } }] : []), ...headers.map(headerMatcher)],
    queryParameters: queryParams.map(({ name, type, value }) => ({
      name,
      stringMatch: type === "Exact" ? { exact: value } : { safeRegex: { regex: value } },
    })),
  }));
}
