import { isDeepStrictEqual } from "node:util";
import { sameItems } from "../envoy/lists.ts";
import type { Finding } from "../model/diagnostic.ts";
import { resourceKey } from "../model/resource.ts";
import { proxyApplied, type Applied } from "./applied.ts";
import { built, FINISHED_TYPES, type Built, type Problem } from "./build.ts";
import type { Cell } from "./memo.ts";
import { proxylessBuilt, proxylessFindings } from "./proxyless-build.ts";
import type { Need } from "./recipe.ts";
import type { Scope } from "./scope.ts";

/** A node of a proxy's configuration: perhaps a resource, and the further pieces that it needs. */
export interface Piece {
  readonly built?: Built;
  readonly recipeKey?: string;
  /** A plugin supplied it, so it replaces one of the host's that has its name. */
  readonly added?: boolean | undefined;
  readonly needs: readonly Need[];
  readonly findings: readonly Finding[];
  /** The user's resources that it was made from. */
  readonly sources: readonly string[];
  /** For a proxy's root: why it is sent nothing. */
  readonly withheld?: string;
  /** For a root: the fingerprint of the identity that its TLS listeners are for. */
  readonly tlsIdentity?: string | undefined;
  /** For a root: the kinds whose `resources` hook failed. What they added before is kept. */
  readonly failedAdders?: readonly string[];
}

/** A problem is laid at the door of each policy of its kind, since it is their merge that was at fault. */
export function findingsOf(
  problems: readonly Problem[],
  applied: readonly Applied[],
  fallback: string | undefined,
): Finding[] {
  return problems.flatMap(({ kind, route, ...problem }) => {
    const behind = ({ byRoute, policies }: Applied) =>
      (route === undefined ? undefined : byRoute?.get(route)?.entries.map(({ policy }) => resourceKey(policy))) ??
      policies;
    const policies = new Set(applied.flatMap((each) => (each.plugin.kind.name === kind ? behind(each) : [])));
    return (policies.size > 0 ? [...policies] : [fallback]).map((resource) => ({ ...problem, resource }));
  });
}

const NO_FINDINGS: readonly Finding[] = [];
const NO_NAMES: readonly string[] = [];

const sameKeys = (a: readonly { key: string }[] = [], b: readonly { key: string }[] = []) =>
  a.length === b.length && a.every(({ key }, index) => key === b[index]?.key);

/** By content, since an edit to a policy builds again much that comes out the same. */
const sameBuilt = (a: Built | undefined, b: Built | undefined) =>
  a === b ||
  (a?.resource?.version === b?.resource?.version &&
    a?.degraded === b?.degraded &&
    sameKeys(a?.needs, b?.needs) &&
    sameKeys(a?.backends, b?.backends) &&
    a?.problems.length === 0 &&
    b?.problems.length === 0);

const samePiece = (a: Piece, b: Piece) =>
  sameBuilt(a.built, b.built) &&
  a.recipeKey === b.recipeKey &&
  (a.findings === b.findings || isDeepStrictEqual(a.findings, b.findings)) &&
  sameItems(a.sources, b.sources);

export function pieceCell(scope: Scope, need: Need): Cell<Piece> {
  if (!need.cell || need.cell.dropped) need.cell = sharedCell(scope, need);
  return need.cell as Cell<Piece>;
}

function sharedCell(scope: Scope, { recipe: general, profile }: Need): Cell<Piece> {
  let needs: readonly Need[] = [];
  return scope.cell(
    `piece ${profile.key} ${general.key}`,
    (): Piece => {
      const recipe = general.forProfile?.(profile) ?? general;
      const hooks = recipe.applied(profile).filter(({ plugin }) => recipe.hooked(plugin.definition));
      const finishers = proxyApplied(scope, profile).filter(({ plugin }) => {
        const { finish, finishes } = plugin.definition.proxy ?? {};
        return finish && (finishes?.some((type) => type === FINISHED_TYPES[recipe.type]) ?? true);
      });
      // Keyed by what the hooks are given, not by the profile, so proxies that differ elsewhere still share the bytes.
      const key = `built ${recipe.key} ${hooks.map((each) => each.key).join()} ${finishers.map((each) => each.key).join()}`;
      const all = [...hooks, ...finishers];
      const policies = NO_NAMES.concat(...all.map((each) => each.policies));
      const buildsBefore = scope.workshop.builds[recipe.type];
      let result: Built;
      let lost = NO_FINDINGS;
      if (profile.client === "grpc") {
        const steps = { hooks, finishers };
        const translated = (result = scope.cached(`grpc ${key}`, () => proxylessBuilt(scope, recipe, steps)));
        lost = scope.cached(`lost ${key} ${policies.join()}`, () =>
          proxylessFindings(scope, recipe, steps, translated),
        );
      } else result = scope.cached(key, () => built(scope, recipe, hooks, finishers));
      for (const { plugin } of all) {
        const counts = scope.workshop.pluginCounts.get(plugin.kind.name);
        if (!counts) continue;
        counts.wanted++;
        if (scope.workshop.builds[recipe.type] > buildsBefore) counts.built++;
      }
      if (recipe.findings?.length) lost = [...lost, ...recipe.findings];
      // The same list while it says the same, so that no proxy has to go through it again.
      if (
        !sameKeys(
          needs.map((need) => need.recipe),
          result.needs,
        )
      )
        needs = result.needs.map((next) => ({ recipe: next, profile }));
      return {
        built: result,
        recipeKey: recipe.key,
        added: recipe.added,
        needs,
        findings: result.problems.length > 0 ? [...findingsOf(result.problems, all, recipe.source), ...lost] : lost,
        sources: recipe.source === undefined ? policies : [recipe.source].concat(policies),
      };
    },
    samePiece,
  );
}
