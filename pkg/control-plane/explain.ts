// Why a proxy has the configuration that it has. It walks the same pieces, and asks the same matchers, as serving does.
import { meshState } from "../context/build.ts";
import { resolvedDestination } from "../context/destinations.ts";
import { inboundOf } from "../context/mesh-context.ts";
import { resourceOf } from "../context/state.ts";
import type { ResolvedDestination } from "../context/types.ts";
import { joinedAddress } from "../envoy/bootstrap.ts";
import { targetOf } from "../generate/applied.ts";
import { credentialsOf } from "../generate/credentials.ts";
import { closures } from "../generate/guards.ts";
import { Memo } from "../generate/memo.ts";
import { pieceCell, type Piece } from "../generate/piece.ts";
import { inboundProfile, proxyProfile } from "../generate/profile.ts";
import { parsedProxyId } from "../generate/proxy.ts";
import type { Need } from "../generate/recipe.ts";
import { rootPiece } from "../generate/root.ts";
import { Scope } from "../generate/scope.ts";
import { issuerOf, standingOf } from "../generate/secrets.ts";
import { quoted, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { DATAPLANE, inboundProtocol, type Dataplane, type DataplaneInbound } from "../model/kinds/dataplane.ts";
import { suggestion } from "../model/nearest.ts";
import { perType } from "../envoy/types.ts";
import type { Protocol } from "../model/protocol.ts";
import { displayName } from "../model/resource.ts";
import type { Engine } from "./engine.ts";
import { invalidPolicies, Misses, placeOf, type Miss, type Place } from "./explain-misses.ts";
import { Settings, type Effective } from "./explain-settings.ts";
import { callVerdict, combinedVerdict, type Sidecars, type Verdict } from "./verdict.ts";

export interface Policies {
  policies: Effective[];
  /** The closest first, up to a limit. */
  missed: Miss[];
  moreMissed: number;
}

interface Speaking extends Policies {
  protocol: Protocol;
  /** Why it has that protocol. */
  reason: string;
}

export interface DestinationExplanation extends Speaking {
  service: string;
  port: number | null;
  cluster: string;
  /** Whether the proxy's calls to it get in. */
  call: Pick<Verdict, "outcome" | "reason"> & { rule: Place | null };
}

interface Listening {
  listen: string;
  /** False if the proxy has no listener for it. */
  open: boolean;
}

export interface Explanation {
  proxy: string;
  /** `backends` are the other destinations that its routes send to. */
  outbounds: (DestinationExplanation & Listening & { backends: DestinationExplanation[] })[];
  inbounds: (Speaking & Listening & { section: string })[];
  proxyWide: Policies;
  /** The mesh's resources that are in error, and so may be a policy that was meant for this proxy. */
  invalid: Miss[];
  /** What went wrong while the proxy's configuration was built. */
  diagnostics: Diagnostic[];
}

export class NoOutboundError extends Error {
  override readonly name = "NoOutboundError";
  readonly code = "no-outbound";
}

export class NotDataplaneError extends Error {
  override readonly name = "NotDataplaneError";
  readonly code = "not-dataplane";
}

const NO_LISTENER: Verdict = { outcome: "unreachable", reason: "the caller's proxy has no listener for it" };

/** A need's piece, and all below it. */
function piecesUnder(scope: Scope, need: Need): Piece[] {
  const found = new Set<Piece>();
  const visit = (next: Need) => {
    const piece = scope.workshop.memo.read(pieceCell(scope, next));
    if (found.has(piece)) return;
    found.add(piece);
    for (const child of piece.needs) visit(child);
  };
  visit(need);
  return [...found];
}

function inboundReason(dataplane: Dataplane, inbound: DataplaneInbound, protocol: Protocol): string {
  if (inboundProtocol(dataplane, inbound) !== "unknown") return "the inbound states it";
  return protocol === "unknown"
    ? "neither the inbound nor a service that selects it states one"
    : "the services that select the inbound declare it";
}

function namesOf(scope: Scope, destination: ResolvedDestination): string[] {
  const { name, port, portName, cluster } = destination;
  const names = [name, displayName(targetOf(scope, destination).service)];
  const sections = [port ?? [], portName ?? []].flat();
  return [...names, ...names.flatMap((each) => sections.map((section) => `${each}:${section}`)), cluster];
}

/**
 * With `to`, only the outbounds that lead to that service, directly or by a route. It describes the resources as they
 * are now: a connected proxy may hold a last good version instead. Rejects with `NoProxyError` or `NoOutboundError`.
 */
export async function explanation(
  engine: Engine,
  id: string,
  { to, zone }: { to?: string | undefined; zone?: string | undefined } = {},
): Promise<Explanation> {
  const client = { kind: "envoy", zone } as const;
  await engine.render(id, client);
  const { store } = engine;
  const { mesh, name } = parsedProxyId(id);
  // A cache of its own, since the shared one keeps a policy's old entries for as long as their values are the same.
  const state = (of: string) => meshState(store.snapshot, of);
  // Its own counts and no timers, so that looking changes no metric and puts off no certificate's renewal.
  const own = { memo: new Memo(), builds: perType(() => 0), pluginCounts: new Map(), expire() {}, state };
  const scope = new Scope({ ...engine.generator.workshop, ...own }, mesh);
  const dataplane = resourceOf(scope, DATAPLANE, name);
  if (!dataplane)
    throw new NotDataplaneError(`${quoted(id)} is not a Dataplane, so no policy applies to it; use render to see it`);

  const root = rootPiece(scope, name, client);
  const trees = root.needs.map((need) => piecesUnder(scope, need));
  const bySocket = new Map(trees.map((pieces) => [pieces[0]?.built?.resource?.socket, pieces]));
  const treeAt = ({ address, port }: { address: string; port: number }, transport: string) =>
    bySocket.get(`${transport} ${address}:${port}`);
  const profile = proxyProfile(scope, dataplane, client);
  const [settings, misses] = [new Settings(scope, store.catalog), new Misses(scope, store.catalog, dataplane)];

  const sidecars: Sidecars = {
    uris: (other) => credentialsOf(scope, other).uris,
    isTrusted: ({ name: other }) => {
      const identity = scope.get("identities", other);
      const issuer = identity && issuerOf(scope, identity);
      return issuer !== undefined && standingOf(scope, issuer).anchored;
    },
    isClosed: (other, inbound) => closures(scope, other, proxyProfile(scope, other, client)).inbound(inbound),
  };
  const verdictOf = (destination: ResolvedDestination) =>
    scope.cached(`verdict ${destination.key}`, () =>
      callVerdict(scope, store.registry, dataplane, destination, sidecars),
    );

  function explained(
    destination: ResolvedDestination,
    isBackend: boolean,
    { rule, ...verdict }: Verdict,
  ): DestinationExplanation {
    const protocol = scope.context.protocol(destination);
    const { policies, unused, routes } = settings.outbound(profile, destination, protocol, isBackend);
    return {
      service: destination.name,
      port: destination.port,
      cluster: destination.cluster,
      call: { ...verdict, rule: rule ? placeOf(store.catalog, rule.policy, rule.path) : null },
      protocol,
      reason: scope.context.service(destination)?.reason ?? "there is no such service or port",
      policies,
      ...misses.outbound(targetOf(scope, destination), routes, unused, to !== undefined),
    };
  }

  const known = new Set<string>();
  const isWanted = (destination: ResolvedDestination) => {
    const names = namesOf(scope, destination);
    for (const each of names) known.add(each);
    return to === undefined || names.includes(to);
  };
  const outbounds = dataplane.spec.outbounds.flatMap((outbound) => {
    const destination = resolvedDestination(scope, outbound.backend, dataplane);
    const tree = treeAt(outbound, destination.transport);
    const backends = new Map(tree?.flatMap(({ built }) => built?.backends ?? []).map((each) => [each.key, each]));
    backends.delete(destination.key);
    const isRoutedAway =
      backends.size > 0 && !tree?.some(({ built }) => built?.resource?.clusters.includes(destination.cluster));
    const shown = isWanted(destination) ? [...backends.values()] : [...backends.values()].filter(isWanted);
    if (!isWanted(destination) && shown.length === 0) return [];
    const listen = joinedAddress(outbound.address, outbound.port);
    const verdict = isRoutedAway
      ? combinedVerdict([...backends.values()].map(verdictOf), "backends")
      : verdictOf(destination);
    return {
      listen,
      open: tree !== undefined,
      ...explained(destination, false, tree ? verdict : NO_LISTENER),
      backends: shown.map((each) => explained(each, true, verdictOf(each))),
    };
  });
  if (to !== undefined && outbounds.length === 0) {
    const fix = suggestion(to, known, "add it to the Dataplane's outbound list");
    throw new NoOutboundError(`${id} has no outbound or route to ${quoted(to)}; ${fix}`);
  }

  const inbounds = (to === undefined ? dataplane.spec.inbounds : []).map((inbound) => {
    const { section, protocol } = inboundOf(scope, dataplane, inbound);
    const { policies, unused } = settings.inbound(inboundProfile(scope, profile, dataplane, inbound), protocol);
    return {
      section,
      listen: joinedAddress(inbound.address, inbound.port),
      open: treeAt(inbound, inbound.transport) !== undefined,
      protocol,
      reason: inboundReason(dataplane, inbound, protocol),
      policies,
      ...misses.inbound(inbound, unused),
    };
  });

  return {
    proxy: id,
    outbounds,
    inbounds,
    proxyWide: { policies: settings.proxyWide(profile), ...misses.proxyWide() },
    invalid: invalidPolicies(scope, store.catalog),
    diagnostics: sortedDiagnostics(store.traced([root, ...trees.flat()].flatMap(({ findings }) => findings))),
  };
}
