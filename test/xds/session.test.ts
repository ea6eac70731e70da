import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { contentHash } from "../../pkg/envoy/resource.ts";
import { perType, RESOURCE_TYPES, type ResourceType } from "../../pkg/envoy/types.ts";
import { Claims } from "../../pkg/xds/claims.ts";
import { Layer } from "../../pkg/xds/layer.ts";
import type { Mode, Request, Response } from "../../pkg/xds/protocol.ts";
import { NO_RESOURCES } from "../../pkg/xds/resource-set.ts";
import { Session } from "../../pkg/xds/session/session.ts";
import { MODES } from "../support/envoy.ts";
import { ModelEnvoy, type Fault, type ModelResource } from "./model-envoy.ts";

// Set these to search further than the suite does.
const RUNS = Number(process.env.PROPERTY_RUNS ?? 1500);
const DRAIN_MS = 600_000;
const SEED = Number(process.env.PROPERTY_SEED ?? 1);

function resource(type: ResourceType, name: string, content: object): ModelResource {
  const version = contentHash(JSON.stringify([type, name, content]));
  const blank = {
    wire: "ten bytes.",
    sotwAt: 0,
    valueAt: 0,
    clusters: [],
    routes: [],
    secrets: [],
  };
  return { type, name, version, digest: Number.parseInt(version.slice(0, 12), 16), ...blank, ...content };
}

interface Setting {
  /** What a listener or route points at; or else just a variant. */
  value: number;
  fault?: Fault | undefined;
}

/** Three TCP proxies, two HTTP listeners, one whose filter calls a cluster, none, and two with extension configs. */
const LISTENERS = [
  ...["c0", "c1", "c2"].map((cluster) => ({ clusters: [cluster] })),
  { routes: ["r1"] },
  { routes: ["r0"] },
  { routes: ["r1"], clusters: ["c3"], drainClusters: ["c3"] },
  undefined,
  { extensionConfigs: ["x0"] },
  { routes: ["r0"], extensionConfigs: ["x0", "x1"] },
];

/** Listeners `l0` to `l2`, and whatever they lead to. */
function configuration(settings: Map<string, Setting>): ModelResource[] {
  const all = new Map<string, ModelResource>();
  const add = (type: ResourceType, key: string, content: (value: number) => object, name = key) => {
    const { value = 0, fault } = settings.get(key) ?? {};
    const made = resource(type, name, { ...content(value), fault });
    all.set(key, made);
    for (const route of made.routes) add("routes", route, (to) => ({ clusters: [`c${to % 4}`] }));
    for (const config of made.extensionConfigs ?? [])
      add("extensionConfigs", config, (to) => ({ clusters: [`c${to % 4}`] }));
    for (const cluster of made.clusters) {
      add("clusters", cluster, (variant) => ({ variant, assignment: cluster }));
      add("endpoints", `e${cluster[1]}`, (variant) => ({ variant }), cluster);
    }
  };
  for (const name of ["l0", "l1", "l2"]) {
    const listener = settings.has(name) && LISTENERS[settings.get(name)!.value];
    if (listener) add("listeners", name, () => listener);
  }
  return [...all.values()];
}

const entriesOf = (resources: ModelResource[], wanted: ResourceType) =>
  resources.filter(({ type }) => type === wanted).map((each) => [each.name, each] as const);

/** A session and a model client, joined by queues that the test moves by hand. */
class Simulation {
  desired = NO_RESOURCES;
  readonly client: ModelEnvoy;
  readonly settings = new Map<string, Setting>([
    ["l0", { value: 3 }],
    ["l1", { value: 4 }],
  ]);
  session!: Session;
  inFlight: Response[] = [];
  revision = 0;
  now = 0;
  #streams = 0;
  #shared = NO_RESOURCES;
  readonly #mode: Mode;
  readonly #maxResponseBytes: number;

  constructor(mode: Mode, maxResponseBytes: number) {
    this.#mode = mode;
    this.#maxResponseBytes = maxResponseBytes;
    this.client = new ModelEnvoy(mode);
    this.connect(undefined);
    this.publish();
  }

  connect(previous: Session | undefined) {
    const options = {
      mode: this.#mode,
      drainMs: DRAIN_MS,
      noncePrefix: `${++this.#streams}-`,
      ackTimeoutMs: 10_000,
      maxResponseBytes: this.#maxResponseBytes,
      now: () => this.now,
      revision: () => this.revision,
      emptyResource: (type: ResourceType, name: string) => resource(type, name, { empty: true }),
    };
    this.session = new Session(options, this.desired, previous);
    this.inFlight = [];
    this.client.connect();
    // The stream gathers a reconnecting client's first requests before it sends anything.
    while (this.client.requests.length > 0) this.toServer();
  }

  /** As the stream does, it puts a summary in place of names and versions that are just the desired ones. */
  #summed(type: ResourceType, request: Request): Request {
    const { subscribe = [], names = subscribe, versions, resumes } = request;
    const claims = new Claims();
    for (const name of names) claims.addName(Buffer.from(name), 0, name.length);
    for (const version of versions?.values() ?? []) claims.addVersion(Buffer.from(`\x10${version}`), 17);
    const summary = claims.summary(this.session.subscriptions[type], resumes);
    return summary ? { ...request, subscribe: [], versions: undefined, ...summary } : request;
  }

  /** Connects to a server with no memory of the client, except where that meets a gap that the manual lists. */
  restart() {
    if (this.#mode === "sotw") this.wait();
    const { active, warming, misreports, hidesRoutes } = this.client;
    const clusters = [...this.desired.clusters.values()] as ModelResource[];
    const lost = [...active.clusters.keys()].some((name) => !this.desired.clusters.has(name));
    const spoiled = clusters.some(({ fault }) => fault);
    const outdated = [...active.routes.keys()].some((name) => !this.desired.routes.has(name));
    const misleads = this.#mode === "sotw" ? lost || spoiled || hidesRoutes : misreports;
    if (outdated || warming.clusters.size > 0 || misleads) return;
    this.client.finishDraining();
    // A server cannot know which clusters the filters of a listener that it never sent go on calling.
    for (const listeners of [active.listeners, warming.listeners])
      for (const [name, listener] of listeners) listeners.set(name, { ...listener, drainClusters: [] });
    this.connect(undefined);
    if (this.#mode === "sotw") this.settle();
  }

  publish() {
    const next = configuration(this.settings);
    // As in a mesh: a shared layer that outlives changes, under one that overrides or hides some of it.
    if (this.revision % 3 === 0) this.#shared = perType((type) => Layer.of(new Map(entriesOf(next, type))));
    this.desired = perType((type) => {
      const [below, own] = [this.#shared[type], new Map<string, ModelResource | null>(entriesOf(next, type))];
      for (const { name, version } of below.values()) {
        if (!own.has(name)) own.set(name, null);
        else if (own.get(name)?.version === version) own.delete(name);
      }
      return Layer.of(own, below);
    });
    this.session.update(this.desired, ++this.revision);
  }

  flush() {
    const responses = this.session.flush();
    // Envoy rejects a response that has a name twice. Only a rejected extension config's stand-in precedes its own name.
    const names = responses.flatMap(({ type, resources, removed }) =>
      type === "extensionConfigs" ? [] : [...resources.map(({ name }) => name), ...removed].map((name) => type + name),
    );
    if (new Set(names).size < names.length) throw new Error(`something is sent twice in ${names.join()}`);
    this.inFlight.push(...responses);
  }

  toClient() {
    if (this.inFlight.length > 0) this.client.receive(this.inFlight.shift()!);
    const holes = this.client.blackHoles();
    if (holes.length > 0) throw new Error(`the client cannot reach ${holes.join(", ")}`);
  }

  toServer() {
    const [type, request] = this.client.requests.shift() ?? [];
    if (type) this.session.receive(type, this.#summed(type, request));
  }

  /** Runs until neither side has anything to say. */
  settle() {
    for (let turns = 0; turns < 300; turns++) {
      this.flush();
      if (this.inFlight.length + this.client.requests.length === 0) return;
      this.toClient();
      this.toServer();
    }
    throw new Error("the two never fall silent");
  }

  wait(ms = 11_000) {
    this.settle();
    this.now += ms;
    const late = this.session.tick();
    if (late.length > 0) throw new Error(`${late.join()} went unanswered`);
    this.settle();
  }

  /** The versions that the client is using, and those that it should be. */
  compared(types = RESOURCE_TYPES) {
    const versions = (from: typeof this.desired) =>
      types
        .flatMap((type) => [...from[type].values()].map(({ name, version }) => `${type} ${name} ${version}`))
        .toSorted();
    return [versions(this.client.active), versions(this.desired)] as const;
  }
}

const edit = fc
  .tuple(
    fc.constantFrom(..."l0 l0 l1 l1 l2 r0 r0 r1 r1 x0 x1 c0 c1 c2 c3 e0 e1".split(" ")),
    fc.nat(8),
    fc.option(fc.constantFrom<Fault>("alone", "alone", "named", "unnamed", "misleading"), { nil: undefined, freq: 2 }),
    fc.boolean(),
  )
  // A cluster whose assignment is rejected comes up empty, which no server can prevent.
  .map(([key, value, fault, bad]) => [key, { value, fault: bad && key[0] !== "e" ? fault : undefined }] as const);

const step = fc.oneof(
  { weight: 4, arbitrary: fc.array(edit, { minLength: 1, maxLength: 4 }) },
  { weight: 8, arbitrary: fc.constantFrom("flush", "toClient", "toServer", "turn") },
  { weight: 4, arbitrary: fc.constantFrom("settle", "settle", "wait", "drain", "reconnect", "restart") },
);

type Step = typeof step extends fc.Arbitrary<infer T> ? T : never;

function run(mode: Mode, maxResponseBytes: number, steps: Step[]) {
  const simulation = new Simulation(mode, maxResponseBytes);
  const { client, settings } = simulation;
  for (const next of steps) {
    if (typeof next !== "string") {
      for (const [key, setting] of next) settings.set(key, setting);
      simulation.publish();
    } else if (next === "turn") for (const part of ["toServer", "flush", "toClient"] as const) simulation[part]();
    else if (next === "drain") client.finishDraining();
    else if (next === "reconnect") simulation.connect(simulation.session);
    else if (next !== "restart") simulation[next]();
    else simulation.restart();
  }

  simulation.settle();
  for (const [key, { value }] of settings) settings.set(key, { value });
  simulation.publish();
  // No time passes, so nothing may depend on a deadline except letting go.
  simulation.settle();
  expect(simulation.session.progress(simulation.revision)).toBe(true);
  const [using, desired] = simulation.compared();
  expect(using).toEqual(expect.arrayContaining(desired));

  client.finishDraining();
  simulation.wait(DRAIN_MS);
  expect(simulation.compared()[0]).toEqual(desired);
  expect([simulation.session.hasWork, simulation.session.hasRejections]).toEqual([false, false]);
  const states = Object.values(simulation.session.subscriptions).flatMap((each) => [...each.states.keys()]);
  expect(states, "a session that is in step holds nothing for any resource").toEqual([]);
}

describe.for(MODES)("a session and a model of Envoy (%s)", (mode) => {
  test("whatever the order of events, the client converges and can always reach its clusters", () => {
    const steps = fc.array(step, { maxLength: 60, size: "max" });
    fc.assert(
      fc.property(fc.constantFrom(1000, 20), steps, (bytes, each) => run(mode, bytes, each)),
      { seed: SEED, numRuns: RUNS },
    );
  });

  // Rare orders that longer searches found. `l0=3!alone` is an edit with a fault, and a comma joins edits into one change.
  test.for([
    "turn reconnect c0=0!unnamed flush reconnect settle l1=1,l0=1",
    "l0=0!alone settle reconnect flush reconnect",
    "c2=0!alone,l0=0 settle r1=6,r0=1,l0=3 c0=0!misleading flush toClient r0=0,l0=0 toClient l0=2 reconnect",
    "settle l0=2 c0=0!unnamed,l1=0 flush reconnect l0=1 flush l2=3,l0=0 r1=2 settle r1=3,l0=0",
    "l1=0!alone settle reconnect l0=6 turn turn l0=3 turn toServer reconnect",
    "r0=0!unnamed settle l0=0 settle l0=3,r0=0",
    "settle r1=1,r0=1!unnamed settle l1=0,l0=0 flush reconnect",
    "l0=2!alone settle c0=0!alone,l0=3 restart turn l0=2 reconnect",
    "settle r0=1,e0=1 restart c0=1,l0=0 flush l0=1 turn reconnect",
    "settle l0=0,l1=2 settle r1=2 drain l0=3 flush l1=0,r1=3",
    "settle l0=0,l1=2 settle r1=2 drain l0=3 flush l0=1 l1=0,r1=0",
    "l2=3 c1=0!alone,l0=0 turn turn r1=3 l0=1 flush toClient reconnect c3=0!named,l0=0 settle r1=0",
    "settle l1=6,l0=6 turn turn l0=1 reconnect",
    "settle l1=6 l0=2 flush l1=1,c2=0!misleading settle reconnect flush",
    "flush l0=1,c0=0!misleading settle reconnect flush reconnect l0=0,r0=0!alone settle reconnect",
    "l2=0,l0=0!alone settle l2=3!unnamed restart r0=1,r1=1 l0=6",
    "x1=5,l0=8 settle l1=6,l0=6 settle x0=1!alone,l0=7 turn drain",
    "l0=7 settle l0=0 settle l1=7 flush drain l1=0",
    "settle r0=2 l0=0 flush reconnect l1=0,l0=1 flush l1=2,c1=0!alone,r0=0",
    "r1=5,l0=0 flush c3=0!misleading,l0=5 settle l0=0",
    "settle l1=0,l0=0 l0=6 l2=3!alone,e1=0 flush toClient drain r1=1 reconnect l1=1,x0=0",
    "c2=0!named,l0=0 l0=0!alone restart l0=2 settle c2=0 l0=0!alone settle l0=2",
    "settle r0=0!alone r1=1 settle reconnect flush reconnect l1=0,l0=3 r1=0!alone",
    "l2=2,l0=0 settle r1=5,l0=3 c2=0!named,l1=0 flush c1=1 turn toServer flush reconnect l0=0!alone,x0=0",
    "settle c3=0!alone,l0=0 l0=5,r1=0 r1=5 turn c0=0!named reconnect settle l0=0",
    "c1=0!alone settle l2=5,c0=0!unnamed r1=5,l0=0 flush reconnect flush l0=2 settle l2=0,l0=0",
  ])("%s", (script) => {
    const edits = (word: string) =>
      Array.from(word.matchAll(/(\w+)=(\d)!?(\w+)?/g), ([, key, value, fault]) => [
        key,
        { value: Number(value), fault },
      ]);
    run(mode, 1000, script.split(" ").map((word) => (word.includes("=") ? edits(word) : word)) as Step[]);
  });
});
