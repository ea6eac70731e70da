// What `plane.on` tells a program. Nothing here is worked out, and no timer runs, unless someone listens.
import { withKeysHidden } from "../envoy/redact.ts";
import { compareText, quoted, sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import { HEALTH } from "../model/kinds/health.ts";
import { AUTHORITY, TLS_READY } from "../model/kinds/identity.ts";
import { CLUSTER_WIDE } from "../model/kinds/kubernetes.ts";
import { ALLOCATION } from "../model/kinds/load-balancer.ts";
import { ADDRESS_BLOCK } from "../model/kinds/names.ts";
import { GENERATED_MESH_SERVICE } from "../model/kinds/services.ts";
import { BROKEN, type ResourceChange } from "../model/resource.ts";
import type { ResourceRef } from "../sources/mesh-store.ts";
import { deepFrozen } from "../util/plain.ts";
import { runInSlices } from "../util/steps.ts";
import type { Engine } from "./engine.ts";
import { Listeners, type Listener } from "./listeners.ts";
import { proxyFacts, type ProxyStatus } from "./proxies.ts";
import type { Serving } from "./serving.ts";

export interface RevisionEvent {
  readonly revision: number;
  /** Empty if the control plane only recorded something of its own, such as a CA or an address. */
  readonly changed: readonly (ResourceRef & { readonly change: "added" | "changed" | "removed" })[];
}

export interface ProxyEvent extends Readonly<Omit<ProxyStatus, "state" | "resources">> {
  /** It has `recovered` when it no longer rejects anything. */
  readonly change: "connected" | "disconnected" | "rejected" | "recovered";
}

export interface DiagnosticsEvent {
  /** Everything that is wrong now, as `diagnostics()` gives it. */
  readonly diagnostics: readonly Diagnostic[];
  /** Since this listener's last call. Its first call has what was already wrong. */
  readonly added: readonly Diagnostic[];
  readonly resolved: readonly Diagnostic[];
}

export interface ControlPlaneEvents {
  /** For each revision, from any source, before proxies have it. */
  revision: RevisionEvent;
  proxy: ProxyEvent;
  /** When the list differs. Quick changes fold into one call, and a store's outage is looked for once a second. */
  diagnostics: DiagnosticsEvent;
}

const RECORD_KINDS = new Set(
  [ADDRESS_BLOCK, ALLOCATION, AUTHORITY, GENERATED_MESH_SERVICE, TLS_READY, HEALTH].map(({ name }) => name),
);

/** A store's outage and a controller's failure announce nothing, so they are looked for this often. */
const POLL_MS = 1000;
/** On a mesh so large that checking it takes long, it is checked less often. */
const REST_FACTOR = 5;

/** An invalid guard is served as a stand-in of another kind. To its user, the two are one resource. */
function changedRefs(changes: readonly ResourceChange[]): RevisionEvent["changed"] {
  const refs = new Map<string, RevisionEvent["changed"][number]>();
  for (const { before, after } of changes) {
    const resource = after ?? before;
    if (!resource || RECORD_KINDS.has(resource.kind)) continue;
    const { kind, mesh } = resource;
    const [type = "", name = ""] = kind === BROKEN ? resource.name.split("/") : [kind, resource.name];
    const key = `${type}/${mesh}/${name}`;
    const change = (before && after) || refs.has(key) ? "changed" : after ? "added" : "removed";
    refs.set(key, { type, ...(type !== "Mesh" && mesh !== CLUSTER_WIDE && { mesh }), name, change });
  }
  return [...refs].toSorted(([a], [b]) => compareText(a, b)).map(([, ref]) => ref);
}

/** Calls the listener only with a list that differs from the last that it had. */
function onDifference(listener: Listener<DiagnosticsEvent>): Listener<readonly Diagnostic[]> {
  let known = new Map<string, Diagnostic>();
  return (diagnostics) => {
    const [before, now] = [known, new Map(diagnostics.map((each) => [JSON.stringify(each), each]))];
    known = now;
    const missing = (from: typeof now, to: typeof now) => [...from].flatMap(([key, each]) => (to.has(key) ? [] : each));
    const [added, resolved] = [missing(now, before), missing(before, now)];
    return added.length + resolved.length > 0 && listener(deepFrozen({ diagnostics, added, resolved }));
  };
}

export class Events {
  readonly #engine: Engine;
  readonly #serving: Serving;
  readonly #revisions: Listeners<RevisionEvent>;
  readonly #proxies: Listeners<ProxyEvent>;
  readonly #diagnostics: Listeners<readonly Diagnostic[]>;
  /** What is wrong with the resources themselves, until they change. Finding that out is the costly part. */
  #ofResources: Diagnostic[] | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isChecking = false;
  #isDue = false;
  #restUntil = 0;

  constructor(engine: Engine, serving: Serving) {
    this.#engine = engine;
    this.#serving = serving;
    const failed = (event: string) => (err: unknown) => engine.logger.error({ err, event }, "a listener failed");
    this.#revisions = new Listeners(failed("revision"));
    this.#proxies = new Listeners(failed("proxy"));
    this.#diagnostics = new Listeners(failed("diagnostics"));
    engine.onCommit = (step) => {
      if (step) this.#revisions.emit(() => ({ revision: engine.store.revision, changed: changedRefs(step.changes) }));
      this.#ofResources = undefined;
      this.#checkSoon();
    };
    serving.onProxy = (stream, change) => {
      this.#proxies.emit(() => withKeysHidden({ ...proxyFacts(stream), change }));
      this.#checkSoon();
    };
  }

  on<Name extends keyof ControlPlaneEvents>(event: Name, listener: Listener<ControlPlaneEvents[Name]>): () => void {
    const subscribe: { [Each in keyof ControlPlaneEvents]: (each: Listener<ControlPlaneEvents[Each]>) => () => void } =
      {
        revision: (each) => this.#revisions.add(each),
        proxy: (each) => this.#proxies.add(each),
        diagnostics: (each) => {
          const stop = this.#diagnostics.add(onDifference(each));
          this.#checkSoon();
          return stop;
        },
      };
    if (!Object.hasOwn(subscribe, event))
      throw new TypeError(`${quoted(event)} is not an event; write one of ${Object.keys(subscribe).join(", ")}`);
    if (typeof listener !== "function") throw new TypeError(`the listener is ${quoted(listener)}; give a function`);
    return subscribe[event](listener);
  }

  close(): void {
    for (const listeners of [this.#revisions, this.#proxies, this.#diagnostics]) listeners.clear();
    clearTimeout(this.#timer);
  }

  /** Changes that come before the check starts fold into it. */
  #checkSoon(): void {
    if (this.#isDue) return;
    this.#isDue = this.#diagnostics.size > 0;
    if (!this.#isChecking) this.#schedule();
  }

  #schedule(): void {
    clearTimeout(this.#timer);
    if (this.#diagnostics.size === 0) return;
    const wait = Math.max(this.#isDue ? 0 : POLL_MS, this.#restUntil - performance.now());
    this.#timer = setTimeout(() => void this.#check(), wait);
    if (!this.#isDue) this.#timer.unref();
  }

  async #check(): Promise<void> {
    const [engine, start] = [this.#engine, performance.now()];
    this.#isDue = false;
    if (this.#diagnostics.size === 0) return;
    this.#isChecking = true;
    try {
      // `diagnostics` would not pause in the checks' first run, which is long.
      if (!this.#ofResources) await runInSlices(engine.store.checks.allKept());
      const ofResources = (this.#ofResources ??= engine.store.diagnostics());
      this.#diagnostics.emit(() =>
        sortedDiagnostics([...ofResources, ...engine.runningDiagnostics(), ...this.#serving.diagnostics()]),
      );
    } catch (error) {
      engine.logger.error({ err: error }, "internal error while checking the resources");
    }
    this.#isChecking = false;
    this.#restUntil = start + (performance.now() - start) * REST_FACTOR;
    this.#schedule();
  }
}
