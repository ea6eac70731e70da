// Meshloom as an embedding program runs it: the compiled package, with its defaults.
import { readFileSync, writeFileSync } from "node:fs";
import { PerformanceObserver, constants } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { writeHeapSnapshot } from "node:v8";
import { createControlPlane } from "meshloom";
import { longestTurn, nowMs, obey, watchLoop } from "./commands.mjs";

let plane;
let profiler;
const collections = { full: 0, fullMs: 0, young: 0, youngMs: 0 };

new PerformanceObserver((list) => {
  for (const { detail, duration } of list.getEntries()) {
    const isYoung = detail.kind === constants.NODE_PERFORMANCE_GC_MINOR;
    collections[isYoung ? "youngMs" : "fullMs"] += duration;
    if (isYoung) collections.young++;
    if (detail.kind === constants.NODE_PERFORMANCE_GC_MAJOR) collections.full++;
  }
}).observe({ type: "gc" });

async function apply(resources) {
  const { diagnostics } = await plane.apply(resources);
  const error = diagnostics.find(({ severity }) => severity === "error");
  if (error) throw new Error(`the mesh is faulty: ${JSON.stringify(error)}`);
}

await obey({
  async startProfile() {
    const { Session } = await import("node:inspector/promises");
    profiler = new Session();
    profiler.connect();
    await profiler.post("Profiler.enable");
    await profiler.post("Profiler.start");
  },
  /** Writes the profile so far, and starts the next. */
  async saveProfile({ path }) {
    writeFileSync(path, JSON.stringify((await profiler.post("Profiler.stop")).profile));
    await profiler.post("Profiler.start");
  },
  saveHeap: ({ path }) => void writeHeapSnapshot(path),
  collections: () => ({ ...collections, memory: process.memoryUsage() }),
  async start({ mesh, options = {} }) {
    const resources = options.files ? [] : JSON.parse(readFileSync(mesh, "utf8"));
    await watchLoop();
    const at = nowMs();
    plane = await createControlPlane({ ...options, xds: { listen: "127.0.0.1:0", ...options.xds } });
    await apply(resources);
    return { address: plane.xdsAddress, loadMs: nowMs() - at, ...(await longestTurn()) };
  },
  unready: () => ({
    unready: plane
      .mesh()
      .services()
      .filter((each) =>
        plane
          .mesh()
          .endpoints(each.name, each.port)
          .some(({ ready }) => !ready),
      ).length,
  }),
  secured: () => ({
    secured: plane
      .mesh()
      .services()
      .filter(({ name }) => plane.mesh().tls(name)).length,
  }),
  async tokens({ proxies }) {
    for (const proxy of proxies) proxy.token = await plane.issueToken({ proxy: proxy.id });
    return { proxies };
  },
  async apply({ resources }) {
    const at = nowMs();
    await apply(resources);
    return { at };
  },
  /** Applies changes on a fixed schedule, however far behind it falls. Each is timed from when it was due to its last ACK. */
  async pace({ changes, perSecond }) {
    const start = nowMs();
    const lags = [];
    const waits = [];
    for (const [index, resources] of changes.entries()) {
      const due = start + (index * 1000) / perSecond;
      if (due > nowMs()) await sleep(due - nowMs());
      const acknowledged = plane.apply(resources).then(({ revision }) => plane.acknowledged(revision));
      waits.push(acknowledged.then(() => lags.push(nowMs() - due)));
    }
    for (const wait of waits) await wait;
    return { lags };
  },
  async burst({ changes }) {
    for (const change of changes) await (change.apply ? apply(change.apply) : plane.delete(change.remove));
    await plane.acknowledged(plane.revision);
  },
  heap() {
    globalThis.gc();
    return { mb: process.memoryUsage().heapUsed / 1e6 };
  },
});
