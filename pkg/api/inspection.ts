// One Dataplane's ports and policies, as Kuma's inspect routes describe them.
import { destinationOf, outboundDestinations } from "../context/destinations.ts";
import { inboundOf } from "../context/mesh-context.ts";
import { meshState, resourceOf, resourcesOf, type MeshState } from "../context/state.ts";
import { issuers } from "../context/tables/identities.ts";
import type { ResolvedDestination } from "../context/types.ts";
import type { Internals } from "../control-plane/internals.ts";
import { joinedAddress } from "../envoy/bootstrap.ts";
import { targetOf } from "../generate/plan/effective-policies.ts";
import { NO_CLASS } from "../generate/plan/proxy-class.ts";
import { reachedOutbounds, reachOf } from "../generate/plan/virtual-outbounds.ts";
import { compareText, quoted } from "../model/diagnostic.ts";
import {
  DATAPLANE,
  inboundSection,
  inboundTags,
  type Dataplane,
  type DataplaneInbound,
} from "../model/kinds/dataplane.ts";
import { displayName, kri, LABELS, type Meta } from "../model/resource.ts";
import type { SideName } from "../policy/define.ts";
import { PolicySet, type PolicyEntry, type Target } from "../policy/match/rules.ts";
import { selectionMiss } from "../policy/match/select.ts";
import { ApiError } from "./errors.ts";
import { isNamedBy, parsedKri, type Kri } from "./kri.ts";
import { isConnected } from "./reading/status.ts";
import { asObject, shownMeta, type Json } from "./views.ts";

const ROUTE_KINDS = new Set(["MeshHTTPRoute", "MeshTCPRoute"]);

const kindOf = ({ kind }: Meta) => (kind === "MeshExternalService" ? kind : "MeshService");
const shortNameOf = ({ kind }: Meta) => (kind === "MeshExternalService" ? "extsvc" : "msvc");
const sectionOf = ({ portName, port }: ResolvedDestination) => portName ?? String(port ?? "");

/** No reference names it, whatever its labels. */
const NO_SERVICE = { kind: "Tag", name: "", labels: {} } as const;

/** Whatever its section. */
const isOfService = (wanted: Kri, service: Meta) =>
  wanted.kind === kindOf(service) && isNamedBy(wanted, service, wanted.rest.slice(displayName(service).length + 1));

/** An HTTP route's merged rules, or a TCP route's only one, which has no matches. */
function routeRules(conf: unknown): Json[] {
  const merged = asObject(conf);
  return (Array.isArray(merged.rules) ? merged.rules : [merged]).map(asObject);
}

/** A route's merged form also says where each rule came from, which is no part of Kuma's. */
function shownConf({ plugin }: PolicySet, conf: unknown): unknown {
  if (!ROUTE_KINDS.has(plugin.kind.name)) return conf;
  const rules = routeRules(conf).map((rule) => ({ matches: rule.matches, default: rule.default }));
  return plugin.kind.name === "MeshTCPRoute" ? rules[0] : { rules };
}

export class Inspection {
  readonly #internals: Internals;
  readonly #state: MeshState;
  readonly #dataplane: Dataplane;

  constructor(internals: Internals, mesh: string, name: string) {
    this.#internals = internals;
    this.#state = meshState(internals.store.snapshot, mesh);
    const dataplane = resourceOf(this.#state, DATAPLANE, name);
    if (!dataplane) throw new ApiError(404, `Dataplane/${mesh}/${name} does not exist or is invalid; check its name`);
    this.#dataplane = dataplane;
  }

  layout(): object {
    const [state, dataplane] = [this.#state, this.#dataplane];
    const inbounds = dataplane.spec.inbounds.map((inbound) => {
      const { section, port, protocol } = inboundOf(state, dataplane, inbound);
      return {
        kri: this.#kri("dp", dataplane, section),
        port,
        protocol,
        proxyResourceName: `self_inbound_dp_${section}`,
      };
    });
    const outbounds = this.#reached().map(({ destination, port }) => {
      const service = this.#serviceOf(destination);
      return {
        kri: this.#kri(shortNameOf(service), service, sectionOf({ ...destination, port })),
        port,
        protocol: state.get("protocols", destination.portId)?.protocol,
        proxyResourceName: destination.cluster,
      };
    });
    return {
      kri: this.#kri("dp", dataplane),
      labels: shownMeta(this.#internals, dataplane).labels,
      spiffeId: this.#spiffeId(),
      inbounds,
      outbounds: outbounds.toSorted((a, b) => compareText(a.kri, b.kri)),
      listeners: [],
    };
  }

  proxyPolicies(): object[] {
    return this.#sets("proxy").flatMap((set) =>
      this.#described(set, set.proxyEntries(), (entries) => ({ conf: set.merged("proxy", entries)?.conf })),
    );
  }

  inboundPolicies(inboundKri: string): object[] {
    const { rest } = parsedKri(this.#internals, inboundKri);
    const { inbounds } = this.#dataplane.spec;
    const inbound =
      inbounds.find((each) => rest.endsWith(`_${inboundSection(each)}`)) ??
      inbounds.find(({ port }) => rest.endsWith(`_${port}`) || rest.endsWith("_"));
    if (!inbound) throw new ApiError(404, `the Dataplane has no inbound ${quoted(inboundKri)}; see its _layout`);
    return this.#sets("inbound", inbound).flatMap((set) => {
      const all = set.inboundEntries();
      const rules = all.map(({ conf, match, policy }) => ({
        kri: this.#kri(set.plugin.shortName, policy),
        conf,
        ...(Object.keys(match).length > 0 && { match }),
      }));
      return this.#described(set, all, () => ({ rules }));
    });
  }

  /** As in Kuma, a route shows the entries aimed at it, or if there are none, its outbound's. */
  outboundPolicies(outboundKri: string, routeKri?: string): object[] {
    const target = this.#target(outboundKri);
    const wanted = routeKri === undefined ? undefined : parsedKri(this.#internals, routeKri);
    const sets = this.#sets("outbound");
    const routeKind = sets.find(({ plugin }) => plugin.kind.name === wanted?.kind)?.plugin.kind;
    const route = wanted && routeKind && resourcesOf(this.#state, routeKind).find((each) => isNamedBy(wanted, each));
    return sets
      .filter(({ plugin }) => !wanted || !ROUTE_KINDS.has(plugin.kind.name))
      .flatMap((set) => {
        const aimed = route ? set.routeEntries(target, route) : [];
        return this.#described(set, aimed.length > 0 ? aimed : set.outboundEntries(target), (entries) => ({
          conf: [shownConf(set, set.merged("outbound", entries)?.conf)],
        }));
      });
  }

  /** For the proxy, and each of its inbounds and outbounds, the policies that apply there: Kuma 2.14's `policies`. */
  attachments(): object[] {
    const attachment = (place: object, sets: PolicySet[], entriesOf: (set: PolicySet) => PolicyEntry[]) => {
      const matched = sets.flatMap((set) => {
        const policies = [...new Set(entriesOf(set).map(({ policy }) => policy))];
        const metas = policies.map(({ kind: type, mesh, name }) => ({ type, mesh, name }));
        return metas.length > 0 ? [[set.plugin.kind.name, metas] as const] : [];
      });
      return matched.length > 0 ? [{ ...place, matchedPolicies: Object.fromEntries(matched) }] : [];
    };
    const [dataplane, outboundSets] = [this.#dataplane, this.#sets("outbound")];
    return [
      ...attachment({ type: "dataplane" }, this.#sets("proxy"), (set) => set.proxyEntries()),
      ...dataplane.spec.inbounds.flatMap((inbound) => {
        const service = inboundTags(dataplane, inbound)[LABELS.service] ?? dataplane.labels[LABELS.workload];
        const place = { type: "inbound", name: joinedAddress(inbound.address, inbound.port), service };
        return attachment(place, this.#sets("inbound", inbound), (set) => set.inboundEntries());
      }),
      ...this.#reached().flatMap(({ destination }) =>
        attachment({ type: "service", name: destination.cluster, service: destination.name }, outboundSets, (set) =>
          set.outboundEntries(targetOf(this.#state, destination)),
        ),
      ),
    ];
  }

  routes(outboundKri: string): object[] {
    const target = this.#target(outboundKri);
    const sets = this.#sets("outbound").filter(({ plugin }) => ROUTE_KINDS.has(plugin.kind.name));
    return sets.flatMap((set) =>
      this.#described(set, set.outboundEntries(target), (entries) => {
        const rules = routeRules(set.merged("outbound", entries)?.conf).map((rule) => {
          const from = rule.matches ? entries.find(({ origin }) => origin === rule.origin) : undefined;
          const ruleKri = from ? this.#kri(set.plugin.shortName, from.policy) : "";
          return { kri: ruleKri, matches: rule.matches ?? null, conf: rule.default };
        });
        return { rules };
      }),
    );
  }

  /** As in Kuma, there is none while its MeshIdentity's status says that it is not ready, unless the proxy runs all the same. */
  #spiffeId(): string | undefined {
    const { mesh, name } = this.#dataplane;
    const identity = this.#state.get("identities", name);
    const source = issuers(this.#state).find((issuer) => issuer.name === identity?.issuer)?.source;
    const { conditions } = asObject(asObject(this.#internals.store.catalog.definition(source)?.document.value).status);
    const isWaiting = [conditions]
      .flat()
      .map(asObject)
      .some(({ type, status }) => type === "Ready" && status === "False");
    return identity?.fault || (isWaiting && !isConnected(this.#internals, mesh, name)) ? undefined : identity?.uris[0];
  }

  #kri(shortName: string, meta: Meta, section?: string): string {
    return kri(shortName, shownMeta(this.#internals, meta), section);
  }

  /** Without our defaults, which Kuma has as policies of their own. */
  #sets(side: SideName, inbound?: DataplaneInbound): PolicySet[] {
    return this.#internals.store.registry.plugins
      .filter(({ definition }) => definition[side])
      .map((plugin) => {
        const policies = resourcesOf(this.#state, plugin.kind);
        const selecting = policies.filter((each) => selectionMiss(each, this.#dataplane, inbound) === undefined);
        return new PolicySet(plugin, selecting, false);
      })
      .toSorted((a, b) => compareText(a.plugin.kind.name, b.plugin.kind.name));
  }

  #described(set: PolicySet, entries: PolicyEntry[], content: (entries: PolicyEntry[]) => object): object[] {
    if (entries.length === 0) return [];
    const { kind, shortName } = set.plugin;
    const origins = Array.from(new Set(entries.map(({ policy }) => policy)), (each) => ({
      kri: this.#kri(shortName, each),
    }));
    return [{ kind: kind.name, ...content(entries), origins }];
  }

  /** A tagged service has a port only at its virtual IP. */
  #reached(): { destination: ResolvedDestination; port: number | null }[] {
    const [state, dataplane, { environment, store }] = [this.#state, this.#dataplane, this.#internals];
    const { outbounds, transparent } = dataplane.spec;
    // To Kuma, a Dataplane that lists no outbound reaches every service, even if nothing captures its calls.
    const listed =
      outbounds.length > 0 || transparent
        ? outbounds.flatMap(({ backend }) => outboundDestinations(state, backend, dataplane))
        : this.#destinations().filter(({ port }) => port !== null);
    const scope = environment.preview(store.snapshot).scope(state.mesh);
    const captured = reachedOutbounds(scope, { reach: reachOf(scope, dataplane).reach, proxyClass: NO_CLASS });
    const all = [
      ...listed.filter(({ exists }) => exists).map((destination) => ({ destination, port: destination.port })),
      ...captured.map(({ destination, listen }) => ({ destination, port: listen.port })),
    ];
    return [...new Map(all.map((each) => [`${each.destination.key} ${each.port}`, each])).values()];
  }

  #destinations(): ResolvedDestination[] {
    const { tables } = this.#state;
    return [...tables.services.values()].flatMap((service) =>
      service.ports.map((port) => destinationOf(this.#state, service, port)),
    );
  }

  #serviceOf(destination: ResolvedDestination): Meta {
    return { ...targetOf(this.#state, destination).service, mesh: this.#state.mesh };
  }

  /** As in Kuma, a KRI that names no port gets what applies to its whole service, and one that names nothing, the mesh's. */
  #target(outboundKri: string): Target {
    const wanted = parsedKri(this.#internals, outboundKri);
    const ofService = this.#destinations().filter((destination) => isOfService(wanted, this.#serviceOf(destination)));
    const exact = ofService.find((each) => isNamedBy(wanted, this.#serviceOf(each), sectionOf(each)));
    if (exact) return targetOf(this.#state, exact);
    const service = ofService[0] ? targetOf(this.#state, ofService[0]).service : NO_SERVICE;
    return { service, port: null, portName: undefined, subset: undefined };
  }
}
