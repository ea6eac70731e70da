// The page's data for one mesh. It is made only when asked for, and every viewer shares it.
import { resourceOf } from "../../context/state.ts";
import type { Internals, ProxySummary } from "../../control-plane/internals.ts";
import { holdsKey, withKeysHidden } from "../../envoy/redact.ts";
import { contentHash } from "../../envoy/resource.ts";
import { parsedProxyId } from "../../generate/plan/plan.ts";
import { compareText, type Diagnostic } from "../../model/diagnostic.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { DEFAULT_MESH } from "../../model/resource.ts";
import { oncePer } from "../../policy/match/label-index.ts";
import { runInSlices } from "../../util/steps.ts";
import type { ApiContext } from "../context.ts";
import { TopologyBuilder, type Topology } from "./topology.ts";
import type { Overview, ProxyView } from "./browser/view.ts";

export interface Tagged {
  readonly json: string;
  readonly tag: string;
}

const taggedText = (json: string): Tagged => ({ json, tag: `"${contentHash(json)}"` });

export const tagged = (value: unknown): Tagged => taggedText(JSON.stringify(withKeysHidden(value)));

const textOf = oncePer((item: object) => JSON.stringify(withKeysHidden(item)));

/** Most items of the long lists are the same objects as the last time, and are not searched for keys again. */
function overviewText({ services, calls, proxies, ...rest }: Overview): string {
  const lists = Object.entries({ services, calls, proxies }).map(
    ([field, items]: [string, object[]]) => `"${field}":[${items.map(textOf).join()}]`,
  );
  return `{${lists.join()},${textOf(rest).slice(1)}`;
}

interface Reading extends Tagged {
  readonly topology: Topology;
  readonly revision: number;
  /** When the work on it began, by `performance.now()`. */
  readonly startedAt: number;
}

const FRESH_MS = 1000;
/** On a mesh so large that the work takes long, it is done less often. */
const REST_FACTOR = 5;
const DIAGNOSTICS_AT_MOST = 1000;
const MESSAGE_AT_MOST = 2000;
const WORST_FIRST: ProxyView["state"][] = ["rejected", "waiting", "pending", "synced", "connected", "offline"];

/** A proxy may quote what it rejects, and a diagnostic what is invalid. */
function shownText(message: string, isAboutSecret = false): string {
  if (isAboutSecret || holdsKey(message))
    return "The message may quote a secret, so it is not shown here; see the control plane's log.";
  return message.trim().slice(0, MESSAGE_AT_MOST);
}

const connectedView = (
  { id, state, client, mode, zone, rejections, token }: ProxySummary,
  { proxies }: Topology,
): ProxyView => ({
  id,
  state,
  ...(token && { note: `Its token is valid until ${token.expires}${token.isRenewed ? ", and is renewed" : ""}.` }),
  client: `${client ?? "unknown"}, ${mode}`,
  zone: zone ?? proxies.get(id)?.zone ?? "",
  services: proxies.get(id)?.services ?? [],
  nacks: rejections.map(({ type, message, sources }) => ({ type, message: shownText(message), sources })),
});

function absentView(view: ProxyView, presence: ReturnType<Internals["presenceOf"]>): ProxyView {
  if (presence?.isConnected) return { ...view, state: "connected", note: "It is on another replica." };
  return presence?.disconnectedAt ? { ...view, note: `Offline since ${presence.disconnectedAt}.` } : view;
}

export class MeshOverview {
  readonly #context: ApiContext;
  readonly #mesh: string;
  readonly #topologies: TopologyBuilder;
  #latest: Promise<Reading> | undefined;
  #freshUntil = 0;

  constructor(context: ApiContext, mesh: string) {
    this.#context = context;
    this.#mesh = mesh;
    this.#topologies = new TopologyBuilder(context.internals.environment, mesh);
  }

  read(): Promise<Reading> {
    const start = performance.now();
    if (this.#latest && start < this.#freshUntil) return this.#latest;
    this.#freshUntil = Infinity;
    return (this.#latest = this.#compute(start).finally(() => {
      this.#freshUntil = start + Math.max(FRESH_MS, (performance.now() - start) * REST_FACTOR);
    }));
  }

  async #compute(startedAt: number): Promise<Reading> {
    const { plane, internals } = this.#context;
    const [{ revision }, { snapshot }] = [plane, internals.store];
    const mesh = this.#mesh;
    const topology = await runInSlices(this.#topologies.build(snapshot));
    // The first run of the checks is long, and `diagnostics` below would not pause in it.
    await runInSlices(internals.store.checks.allKept());

    const meshes = [...new Set([mesh, ...internals.store.meshes().map((each) => each.mesh)])].toSorted();
    // A proxy of no known mesh is shown in all, or it would be seen in none.
    const isHere = (owner: string) => owner === mesh || !meshes.includes(owner);
    const connected = internals
      .proxySummaries()
      .filter(({ id }) => isHere(parsedProxyId(id).mesh))
      .map((proxy) => connectedView(proxy, topology));
    const online = new Set(connected.map(({ id }) => id));
    const offline = [...topology.proxies.values()]
      .filter(({ id }) => !online.has(id))
      .map((view) => absentView(view, internals.presenceOf(view.id)));
    const diagnostics = plane.diagnostics();
    const elsewhere = ({ resource }: Diagnostic) => Number(resource?.split("/")[1] !== mesh);

    const overview: Overview = {
      revision,
      mesh,
      meshes,
      isDeclared: mesh === DEFAULT_MESH || resourceOf(topology.state, MESH, mesh) !== undefined,
      services: topology.services,
      calls: topology.calls,
      proxies: [...connected, ...offline].toSorted(
        (a, b) => WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state) || compareText(a.id, b.id),
      ),
      diagnostics: diagnostics
        .toSorted((a, b) => compareText(a.severity, b.severity) || elsewhere(a) - elsewhere(b))
        .slice(0, DIAGNOSTICS_AT_MOST)
        .map((each) => ({ ...each, message: shownText(each.message, isAboutSecret(each)) })),
      diagnosticCount: diagnostics.length,
    };
    return { ...taggedText(overviewText(overview)), topology, revision, startedAt };
  }
}

const isAboutSecret = ({ resource }: Diagnostic) => /^\w*Secret\//.test(resource ?? "");
