import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { contentHash } from "../../pkg/envoy/resource.ts";
import { RESOURCE_TYPES, type ResourceType } from "../../pkg/envoy/types.ts";
import { Feed } from "../../pkg/xds/feed.ts";
import type { Mode, Response } from "../../pkg/xds/protocol.ts";
import { Session } from "../../pkg/xds/session.ts";
import { MODES } from "../support/envoy.ts";
import { ModelEnvoy, type Fault, type ModelResource } from "./model-envoy.ts";

// Set these to search further than the suite does.
const RUNS = Number(process.env.PROPERTY_RUNS ?? 1500);
const SEED = Number(process.env.PROPERTY_SEED ?? 1);

function resource(type: ResourceType, name: string, content: object): ModelResource {
  const version = contentHash(JSON.stringify([type, name, content]));
  const blank = {
    wire: Buffer.alloc(10),
    sotwWire: Buffer.alloc(10),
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

/** Listeners `l0` to `l2`, and whatever they lead to. A value below 3 is a TCP proxy's cluster, and others a route. */
function configuration(settings: Map<string, Setting>): ModelResource[] {
  const all = new Map<string, ModelResource>();
  const add = (type: ResourceType, key: string, content: (value: number) => object, name = key) => {
    const { value = 0, fault } = settings.get(key) ?? {};
    const made = resource(type, name, { ...content(value), fault });
    all.set(key, made);
    for (const route of made.routes) add("routes", route, (to) => ({ clusters: [`c${to % 4}`] }));
    for (const cluster of made.clusters) {
      add("clusters", cluster, (variant) => ({ variant, assignment: cluster }));
      add("endpoints", `e${cluster[1]}`, (variant) => ({ variant }), cluster);
    }
  };
  for (const name of ["l0", "l1", "l2"]) {
    if (settings.has(name) && settings.get(name)!.value < 6)
      add("listeners", name, (to) => (to < 3 ? { clusters: [`c${to}`] } : { routes: [`r${to % 2}`] }));
  }
  return [...all.values()];
}

/** A session and a model client, joined by queues that the test moves by hand. */
class Simulation {
  readonly feed = new Feed();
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
  readonly #mode: Mode;
  readonly #maxResponseBytes: number;

  constructor(mode: Mode, maxResponseBytes: number) {
    this.#mode = mode;
    this.#maxResponseBytes = maxResponseBytes;
    this.client = new ModelEnvoy(mode);
    this.connect(undefined);
    this.feed.watchers.add({
      feedChanged: (changes, revision) =>
        changes.forEach(({ type, name }) => this.session.changed(type, name, revision)),
    });
    this.publish();
  }

  connect(previous: Session | undefined) {
    const options = {
      mode: this.#mode,
      desired: this.feed.resources,
      noncePrefix: `${++this.#streams}-`,
      ackTimeoutMs: 10_000,
      maxResponseBytes: this.#maxResponseBytes,
      now: () => this.now,
      revision: () => this.revision,
      emptyAssignment: (name: string) => resource("endpoints", name, { empty: true }),
    };
    this.session = new Session(options, previous);
    this.inFlight = [];
    this.client.connect();
    // The stream gathers a reconnecting client's first requests before it sends anything.
    while (this.client.outbox.length > 0) this.session.receive(...this.client.outbox.shift()!);
  }

  /** Connects to a server with no memory of the client, except where that meets a gap that the manual lists. */
  restart() {
    if (this.#mode === "sotw") this.wait();
    const { active, warming, misreports } = this.client;
    const clusters = [...this.feed.resources.clusters.values()] as ModelResource[];
    const lost = [...active.clusters.keys()].some((name) => !this.feed.resources.clusters.has(name));
    const spoiled = clusters.some(({ fault }) => fault);
    const outdated = [...active.routes.keys()].some((name) => !this.feed.resources.routes.has(name));
    if (outdated || warming.clusters.size > 0 || (this.#mode === "sotw" ? lost || spoiled : misreports)) return;
    this.connect(undefined);
    if (this.#mode === "sotw") this.settle();
  }

  publish() {
    const next = configuration(this.settings);
    const gone = RESOURCE_TYPES.flatMap((type) => [...this.feed.resources[type].values()]).filter(
      (old) => !next.some(({ type, name }) => type === old.type && name === old.name),
    );
    this.feed.update(
      [...gone.map((each) => ({ ...each, resource: undefined })), ...next.map((each) => ({ ...each, resource: each }))],
      ++this.revision,
    );
  }

  flush() {
    this.inFlight.push(...this.session.flush());
  }

  toClient() {
    if (this.inFlight.length > 0) this.client.receive(this.inFlight.shift()!);
    const holes = this.client.blackHoles();
    if (holes.length > 0) throw new Error(`the client cannot reach ${holes.join(", ")}`);
  }

  toServer() {
    if (this.client.outbox.length > 0) this.session.receive(...this.client.outbox.shift()!);
  }

  /** Runs until neither side has anything to say. */
  settle() {
    for (let turns = 0; turns < 300; turns++) {
      this.flush();
      if (this.inFlight.length + this.client.outbox.length === 0) return;
      this.toClient();
      this.toServer();
    }
    throw new Error("the two never fall silent");
  }

  wait() {
    this.settle();
    this.now += 11_000;
    const late = this.session.tick();
    if (late.length > 0) throw new Error(`${late.join()} went unanswered`);
    this.settle();
  }

  /** The versions that the client is using, and those that it should be. */
  compared(types = RESOURCE_TYPES) {
    const versions = (from: typeof this.feed.resources) =>
      types
        .flatMap((type) => [...from[type].values()].map(({ name, version }) => `${type} ${name} ${version}`))
        .toSorted();
    return [versions(this.client.active), versions(this.feed.resources)] as const;
  }
}

const edit = fc
  .tuple(
    fc.constantFrom(..."l0 l0 l1 l1 l2 r0 r0 r1 r1 c0 c1 c2 c3 e0 e1".split(" ")),
    fc.nat(6),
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
  simulation.wait();
  expect(simulation.compared()[0]).toEqual(desired);
  expect([simulation.session.hasWork, simulation.session.hasRejections]).toEqual([false, false]);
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
    "l2=0,l0=0!alone settle l2=3!unnamed restart r0=1,r1=1 l0=6",
  ])("%s", (script) => {
    const edits = (word: string) =>
      Array.from(word.matchAll(/(\w+)=(\d)!?(\w+)?/g), ([, key, value, fault]) => [
        key,
        { value: Number(value), fault },
      ]);
    run(mode, 1000, script.split(" ").map((word) => (word.includes("=") ? edits(word) : word)) as Step[]);
  });
});
