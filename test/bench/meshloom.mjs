// Meshloom as an embedding program runs it: the compiled package, with its defaults.
import { setTimeout as sleep } from "node:timers/promises";
import { createControlPlane } from "../../dist/control-plane/index.js";
import { nowMs, obey, readJson } from "./commands.mjs";

let plane;

await obey({
  async start({ options = {} }) {
    const resources = options.files ? [] : readJson(process.argv[2]).resources;
    const at = nowMs();
    plane = await createControlPlane({ ...options, xds: { listen: "127.0.0.1:0", ...options.xds } });
    await plane.apply(resources);
    return { address: plane.xdsAddress, loadMs: nowMs() - at };
  },
  async tokens() {
    const { proxies } = readJson(process.argv[2]);
    const tokens = [];
    for (const proxy of proxies) tokens.push(await plane.issueToken({ proxy }));
    return { tokens };
  },
  async apply({ resources }) {
    const at = nowMs();
    await plane.apply(resources);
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
    for (const { apply, remove } of changes) await (apply ? plane.apply(apply) : plane.delete(remove));
    await plane.acknowledged(plane.revision);
  },
  heap() {
    globalThis.gc();
    return { mb: process.memoryUsage().heapUsed / 1e6 };
  },
});
