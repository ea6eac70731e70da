// Whether one Dataplane's calls to a destination get in, and by which rule. It asks the same list of decisions that Envoy is sent.
import { builtInContext } from "../context/mesh-context.ts";
import { serverName } from "../context/server-name.ts";
import { resourceOf, resourcesOf, type Reader } from "../context/state.ts";
import { socketKey } from "../context/tables/identities.ts";
import { isTlsReady } from "../context/tables/tls.ts";
import { inboundSockets } from "../context/tables/sidecars.ts";
import type { Endpoint, ResolvedDestination } from "../context/types.ts";
import { fieldName, type Path } from "../model/diagnostic.ts";
import { DATAPLANE, type Dataplane, type DataplaneInbound } from "../model/kinds/dataplane.ts";
import { decisions, type Conf } from "../plugins/mesh-traffic-permission/decisions.ts";
import permission from "../plugins/mesh-traffic-permission/index.ts";
import type { Definition } from "../policy/define.ts";
import { fitsCaller } from "../policy/helpers/callers.ts";
import type { InboundEntry } from "../policy/hooks.ts";
import type { Policy } from "../policy/kind.ts";
import { PolicySet } from "../policy/match/rules.ts";
import { selectionMiss } from "../policy/match/select.ts";
import type { Registry } from "../policy/registry.ts";

/** `mixed` depends on the endpoint that the call is sent to, or on a plugin. `unreachable` fails before any permission is asked. */
export type CallOutcome = "allowed" | "denied" | "mixed" | "unreachable";

export interface Verdict {
  readonly outcome: CallOutcome;
  readonly reason: string;
  /** The entry that decides, if one does. For `mixed`, one that denies. */
  readonly rule?: { readonly policy: Policy; readonly path: Path } | undefined;
}

/** What only generation knows of a Dataplane's proxy, since it depends on the CA and on which guards are in order. */
export interface Sidecars {
  /** Those of its certificate. None, if it has no certificate. */
  uris(dataplane: Dataplane): readonly string[];
  /** Whether the mesh trusts the CA of that certificate. */
  isTrusted(dataplane: Dataplane): boolean;
  isClosed(dataplane: Dataplane, inbound: DataplaneInbound): boolean;
}

const { kind: PERMISSION, conf: PERMISSION_CONF } = permission as Definition;

/** One verdict for a call that may go any of several ways. There must be at least one. */
export function combinedVerdict(verdicts: readonly Verdict[], ways: string): Verdict {
  const failing = verdicts.filter(({ outcome }) => outcome !== "allowed");
  const [first = verdicts[0]!] = failing;
  if (failing.length === 0 || failing.length === verdicts.length) return first;
  const count = `${verdicts.length - failing.length} of ${verdicts.length}`;
  return { ...first, outcome: "mixed", reason: `${count} ${ways} allow it, but for another, ${first.reason}` };
}

function permissionVerdict(set: PolicySet, uris: readonly string[], sni: string): Verdict {
  if (set.plugin.definition.conf !== PERMISSION_CONF && set.policies.length > 0)
    return { outcome: "mixed", reason: `it is up to the plugin that has taken over ${PERMISSION}` };
  const decision = decisions(set.inboundEntries() as InboundEntry<Conf>[]).find(({ matches }) =>
    matches.every((match) => fitsCaller(match, uris, sni)),
  );
  const policy = set.policies.find(({ name }) => name === decision?.origin?.name);
  if (!decision || !policy)
    return { outcome: "denied", reason: `no ${PERMISSION} of the destination allows ${uris[0]}` };
  const verb = { Allow: "allows", Deny: "denies", AllowWithShadowDeny: "allows, with a shadow deny," }[decision.action];
  return {
    outcome: decision.allowed ? "allowed" : "denied",
    reason: `${fieldName(decision.path)} of ${PERMISSION} ${policy.name} ${verb} ${uris[0]}`,
    rule: { policy, path: decision.path },
  };
}

function inboundAt(reader: Reader, { source, port }: Endpoint, { transport }: ResolvedDestination) {
  const [kind, , name = ""] = source.split("/");
  const dataplane = kind === DATAPLANE.name ? resourceOf(reader, DATAPLANE, name) : undefined;
  const inbound = dataplane?.spec.inbounds.find((each) => each.port === port && each.transport === transport);
  const identity = reader.get("identities", name);
  const mode = identity?.inbounds[socketKey({ port, transport })]?.mode;
  return dataplane && inbound && { dataplane, inbound, mode, isReady: isTlsReady(reader, name) };
}

export function callVerdict(
  reader: Reader,
  { plugins }: Registry,
  caller: Dataplane,
  destination: ResolvedDestination,
  sidecars: Sidecars,
): Verdict {
  const context = builtInContext(reader);
  const [endpoints, tls, uris] = [context.endpoints(destination), context.tls(destination), sidecars.uris(caller)];
  const ready = endpoints.filter((endpoint) => endpoint.ready);
  if (ready.length === 0) return { outcome: "unreachable", reason: "the destination has no ready endpoint" };
  if (tls?.strict && uris.length === 0)
    return { outcome: "denied", reason: "the destination takes only mutual TLS, and the caller has no certificate" };

  // While none of a permissive service's proxies has connected, as when only files are read, it is judged as it will be once they have.
  const isToStart =
    !tls?.ready &&
    endpoints.every((endpoint) => {
      const found = inboundAt(reader, endpoint, destination);
      return found?.mode && !found.isReady && inboundSockets(found.dataplane, found.inbound);
    });
  const isMutual = uris.length > 0 && tls !== undefined && (tls.ready || isToStart);
  const plugin = plugins.find(({ kind }) => kind.name === PERMISSION)!;
  const [policies, sni] = [resourcesOf(reader, plugin.kind), serverName(reader, destination)];

  function endpointVerdict(endpoint: Endpoint): Verdict {
    const unjudged = (why: string): Verdict =>
      isMutual && !endpoint.source.includes("ExternalService/")
        ? { outcome: "unreachable", reason: `the call is made with mutual TLS, but ${why}` }
        : { outcome: "allowed", reason: `${why}, so no permission applies` };
    const found = inboundAt(reader, endpoint, destination);
    if (!found || !inboundSockets(found.dataplane, found.inbound))
      return unjudged("the destination has no sidecar in front of it");
    const { dataplane, inbound, mode } = found;
    const canSecure = inbound.transport === "TCP" && sidecars.uris(dataplane).length > 0;
    if (sidecars.isClosed(dataplane, inbound))
      return {
        outcome: "denied",
        reason: `the inbound of ${dataplane.name} is closed, since a policy that guards it is invalid`,
      };
    if (mode === "strict" && !canSecure)
      return {
        outcome: "denied",
        reason: `the inbound of ${dataplane.name} is closed, since it is strict and cannot have mutual TLS`,
      };
    if (!canSecure) return unjudged("the destination has no mutual TLS");
    if (!isMutual) {
      const cause =
        uris.length === 0 ? "the caller has no certificate" : "not all of its endpoints are ready for mutual TLS";
      return unjudged(`the destination is permissive and is called in plaintext, as ${cause}`);
    }
    const stranger = [caller, dataplane].find((each) => !sidecars.isTrusted(each));
    if (stranger) return { outcome: "unreachable", reason: `no MeshTrust has the CA of ${stranger.name}` };
    const selecting = policies.filter((policy) => selectionMiss(policy, dataplane, inbound) === undefined);
    return permissionVerdict(new PolicySet(plugin, selecting, false), uris, sni);
  }

  const verdict = combinedVerdict(ready.map(endpointVerdict), "endpoints");
  return isMutual && isToStart && verdict.outcome !== "allowed"
    ? { ...verdict, reason: `${verdict.reason}, once the destination's proxies are ready for mutual TLS` }
    : verdict;
}
