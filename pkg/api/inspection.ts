// One Dataplane's ports and policies, as Kuma's inspect routes describe them.
import { destinationOf, outboundDestinations } from "../context/destinations.ts";
import { inboundOf } from "../context/mesh-context.ts";
import { meshState, resourceOf, resourcesOf, type MeshState } from "../context/state.ts";
import type { ResolvedDestination } from "../context/types.ts";
import type { Internals } from "../control-plane/internals.ts";
import { targetOf } from "../generate/plan/effective-policies.ts";
import { compareText, quoted } from "../model/diagnostic.ts";
import { DATAPLANE, inboundSection, type Dataplane, type DataplaneInbound } from "../model/kinds/dataplane.ts";
import { kri, type Meta } from "../model/resource.ts";
import type { SideName } from "../policy/define.ts";
import { PolicySet, type PolicyEntry, type Target } from "../policy/match/rules.ts";
import { selectionMiss } from "../policy/match/select.ts";
import { ApiError } from "./errors.ts";
import { isNamedBy, parsedKri } from "./kri.ts";
import { asObject, shownMeta } from "./views.ts";

const ROUTE_KINDS = new Set(["MeshHTTPRoute", "MeshTCPRoute"]);

const shortNameOf = ({ kind }: Meta) => (kind === "MeshExternalService" ? "extsvc" : "msvc");
const sectionOf = ({ portName, port }: ResolvedDestination) => portName ?? String(port ?? "");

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
    const written = dataplane.spec.outbounds.flatMap(({ backend }) => outboundDestinations(state, backend, dataplane));
    // To Kuma, one that lists no outbound reaches every service.
    const reached = written.length > 0 ? written : this.#destinations().filter(({ port }) => port !== null);
    const outbounds = reached
      .filter(({ exists }) => exists)
      .map((destination) => {
        const service = this.#serviceOf(destination);
        return {
          kri: this.#kri(shortNameOf(service), service, sectionOf(destination)),
          port: destination.port,
          protocol: state.get("protocols", destination.portId)?.protocol,
          proxyResourceName: destination.cluster,
        };
      });
    return {
      kri: this.#kri("dp", dataplane),
      labels: shownMeta(this.#internals, dataplane).labels,
      spiffeId: state.get("identities", dataplane.name)?.uris[0],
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
    const { rest } = parsedKri(inboundKri);
    const inbound = this.#dataplane.spec.inbounds.find((each) => rest.endsWith(`_${inboundSection(each)}`));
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
    const sets = this.#sets("outbound");
    const wanted = routeKri === undefined ? undefined : parsedKri(routeKri);
    const route = sets
      .filter(({ plugin }) => plugin.shortName === wanted?.shortName)
      .flatMap((set) => set.outboundEntries(target))
      .find(({ policy }) => wanted && isNamedBy(wanted, policy))?.policy;
    if (wanted && !route) throw new ApiError(404, `the outbound has no route ${quoted(routeKri)}; see its _routes`);
    return sets
      .filter(({ plugin }) => !ROUTE_KINDS.has(plugin.kind.name))
      .flatMap((set) => {
        const aimed = route ? set.routeEntries(target, route) : [];
        return this.#described(set, aimed.length > 0 ? aimed : set.outboundEntries(target), (entries) => ({
          conf: [set.merged("outbound", entries)?.conf],
        }));
      });
  }

  routes(outboundKri: string): object[] {
    const target = this.#target(outboundKri);
    const sets = this.#sets("outbound").filter(({ plugin }) => ROUTE_KINDS.has(plugin.kind.name));
    return sets.flatMap((set) =>
      this.#described(set, set.outboundEntries(target), (entries) => {
        // A TCP route merges into one rule, which has no matches and no KRI.
        const merged = asObject(set.merged("outbound", entries)?.conf);
        const rules = (Array.isArray(merged.rules) ? merged.rules : [merged]).map(asObject).map((rule) => {
          const from = rule.matches ? entries.find(({ origin }) => origin === rule.origin) : undefined;
          const ruleKri = from ? this.#kri(set.plugin.shortName, from.policy) : "";
          return { kri: ruleKri, matches: rule.matches ?? null, conf: rule.default };
        });
        return { rules };
      }),
    );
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

  #destinations(): ResolvedDestination[] {
    const { tables } = this.#state;
    return [...tables.services.values()].flatMap((service) =>
      service.ports.map((port) => destinationOf(this.#state, service, port)),
    );
  }

  #serviceOf(destination: ResolvedDestination): Meta {
    return { ...targetOf(this.#state, destination).service, mesh: this.#state.mesh };
  }

  #target(outboundKri: string): Target {
    const wanted = parsedKri(outboundKri);
    const found = this.#destinations().find((destination) => {
      const service = this.#serviceOf(destination);
      return wanted.shortName === shortNameOf(service) && isNamedBy(wanted, service, sectionOf(destination));
    });
    if (!found) throw new ApiError(404, `no service has the port ${quoted(outboundKri)}; see the Dataplane's _layout`);
    return targetOf(this.#state, found);
  }
}
