// The whole path, from random edits of a mesh through layers and sessions to a model of Envoy.
import fc from "fast-check";
import { expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { codecFor } from "../../pkg/envoy/codec.ts";
import { decodedResource, encodedResource } from "../../pkg/envoy/resource.ts";
import { Session } from "../../pkg/xds/session/session.ts";
import { anyResource, PROXIES } from "../support/arbitrary.ts";
import { MODES } from "../support/envoy.ts";
import { whileOpen } from "../support/generator.ts";
import { policy } from "../support/resources.ts";
import { ModelEnvoy } from "./model-envoy.ts";

const RUNS = Number(process.env.PROPERTY_RUNS ?? 15);
const SEED = Number(process.env.PROPERTY_SEED ?? 1);
const DRAIN_MS = 600_000;
const TYPES = ["clusters", "endpoints", "listeners", "routes"] as const;

/** The model rejects whatever has this timeout. */
const FAULTY = "13s";
const isFaulty = (each) => JSON.stringify(decodedResource(codecFor(), each.type, each)).includes(`"${FAULTY}"`);

/** A policy that puts one proxy in a class of its own, and perhaps has it reject its clusters, routes or listeners. */
const ownPolicy = fc
  .tuple(
    fc.constantFrom("p0", "p1", "p2"),
    fc.constantFrom<object>(
      { connectionTimeout: "7s" },
      { connectionTimeout: FAULTY },
      { idleTimeout: FAULTY },
      { http: { requestTimeout: FAULTY } },
    ),
  )
  .map(([name, conf]) => ({
    ref: { type: "MeshTimeout", name: `own-${name}` },
    document: policy("MeshTimeout", `own-${name}`, {
      targetRef: { kind: "Dataplane", name },
      to: [{ targetRef: { kind: "Mesh" }, default: conf }],
    }),
  }));

class Connection {
  nacks = 0;
  readonly classes = new Set();
  readonly envoy;
  proxy;
  session;
  #now = 0;
  #streams = 0;
  #inFlight = [];

  constructor(
    readonly engine,
    readonly mode,
    readonly id,
    readonly client,
  ) {
    this.envoy = new ModelEnvoy(mode);
    this.connect();
  }

  /** Whatever was on its way in either direction is lost. */
  connect() {
    const { generator } = this.engine;
    if (this.proxy) generator.close(this.proxy);
    const proxy = (this.proxy = generator.open(this.id, this.client));
    const options = {
      mode: this.mode,
      drainMs: DRAIN_MS,
      noncePrefix: `${++this.#streams}-`,
      ackTimeoutMs: 10_000,
      maxResponseBytes: 1e6,
      now: () => this.#now,
      revision: () => generator.revision,
      emptyResource: (type, clusterName) => encodedResource(codecFor(), type, { clusterName }),
    };
    const session = (this.session = new Session(options, proxy.set.resources, this.session));
    proxy.set.watch({
      resourcesChanged: (resources, revision) => {
        if (proxy.set.state !== "ready") return;
        this.classes.add(proxy.plan.proxyClass.key);
        session.update(resources, revision);
      },
    });
    this.#inFlight = [];
    this.envoy.connect();
    while (this.envoy.requests.length > 0) session.receive(...this.envoy.requests.shift());
  }

  /** Moves one message each way. Returns whether there was any. */
  turn() {
    if (this.proxy.set.state === "ready") this.#inFlight.push(...this.session.flush());
    const response = this.#inFlight.shift();
    const resources = response?.resources.map((each) => (isFaulty(each) ? { ...each, fault: "alone" } : each));
    if (response) this.envoy.receive({ ...response, resources });
    const request = this.envoy.requests.shift();
    if (request && this.session.receive(...request).rejection) this.nacks++;
    return Boolean(response ?? request);
  }

  settle() {
    for (let turns = 0; this.turn(); turns++) if (turns > 300) throw new Error("the two never fall silent");
  }

  finishDraining() {
    this.settle();
    this.envoy.finishDraining();
    this.settle();
    this.#now += DRAIN_MS;
    this.session.tick();
    this.settle();
  }
}

const versionsIn = (resources) =>
  TYPES.flatMap((type) => [...resources[type].values()].map(({ name, version }) => `${type} ${name} ${version}`));

const edit = fc.record({
  resource: fc.oneof({ arbitrary: anyResource, weight: 4 }, { arbitrary: ownPolicy, weight: 1 }),
  remove: fc.nat(5).map((roll) => roll === 0),
});
const step = fc.record({
  edits: fc.array(edit, { minLength: 1, maxLength: 8 }),
  // For each proxy: how many messages pass before the next edits, and whether its connection then breaks.
  events: fc.tuple(...PROXIES.map(() => fc.tuple(fc.constantFrom(0, 1, 2, 4, 50, 50), fc.nat(4)))),
});

test.for(MODES)("proxies that change class, NACK and reconnect end with what a fresh build has (%s)", async (mode) => {
  const seen = { nacks: 0, classChanges: 0, resources: 0 };
  const property = fc.asyncProperty(fc.array(step, { minLength: 5, maxLength: 12 }), async (steps) => {
    const [engine, fresh, live] = [new Engine(), new Engine(), new Map()];
    const connections = PROXIES.map(([id, zone]) => new Connection(engine, mode, id, { kind: "envoy", zone }));
    const change = async (edits) => {
      for (const { resource, remove } of edits) {
        if (remove) live.delete(JSON.stringify(resource.ref));
        else live.set(JSON.stringify(resource.ref), resource);
        void engine.publish(remove ? engine.store.delete([resource.ref]) : engine.store.apply([resource.document]));
      }
      await engine.generator.idle();
    };
    for (const { edits, events } of steps) {
      await change(edits);
      for (const [index, [turns, roll]] of events.entries()) {
        for (let turn = 0; turn < turns; turn++) connections[index].turn();
        if (roll === 0) connections[index].connect();
      }
    }
    const faulty = [...live.values()].filter(({ document }) => JSON.stringify(document).includes(FAULTY));
    await change(faulty.map((resource) => ({ resource, remove: true })));

    await fresh.apply(Array.from(live.values(), ({ document }) => document));
    for (const connection of connections) {
      const { id, client, envoy, session } = connection;
      const set = await whileOpen(fresh.generator, id, client, (proxy) => proxy.set);
      expect(connection.proxy.set.state).toBe(set.state);
      if (set.state !== "ready") continue;
      connection.finishDraining();
      expect(versionsIn(envoy.active).toSorted()).toEqual(versionsIn(set.resources).toSorted());
      expect(TYPES.flatMap((type) => [...session.subscriptions[type].states.keys()])).toEqual([]);
      seen.nacks += connection.nacks;
      seen.classChanges += connection.classes.size - 1;
      seen.resources += versionsIn(envoy.active).length;
    }
    await Promise.all([engine.close(), fresh.close()]);
  });
  await fc.assert(property, { seed: SEED, numRuns: RUNS });
  expect(seen.nacks).toBeGreaterThan(RUNS / 4);
  expect(seen.classChanges).toBeGreaterThan(RUNS);
  expect(seen.resources).toBeGreaterThan(RUNS * 10);
});
