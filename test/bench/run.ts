// `make bench`, or `npx jiti test/bench/run.ts [measure...] [delta|sotw] [flag...]` for a part. See docs/performance.md.
import { cpus } from "node:os";
import { measureOpen, measurePolicyEdit, measureReconnect, measureVaried, measureWide } from "./measures/dense.ts";
import { resting } from "./methods.ts";
import { runInNamespace } from "./namespace.ts";
import { flags, modes, scale, wanted, type Measure } from "./options.ts";
import { measurePods } from "./measures/pods.ts";
import { buildGo, running } from "./processes.ts";
import { measureRegistration } from "./measures/registration.ts";
import { fail, printHeading, printResults } from "./report.ts";
import type { Mode } from "./rig.ts";
import * as sparse from "./measures/sparse.ts";

/** Runs it if one of the measures is wanted. A failure is noted, and the rest go on. */
async function once(measures: Measure[], measure: () => unknown, mode = ""): Promise<void> {
  if (!wanted(...measures)) return;
  const [label, began] = [[...measures.filter((each) => wanted(each)), mode].join(" ").trim(), performance.now()];
  try {
    await measure();
  } catch (error) {
    fail(label, error);
    for (const child of running) child.kill();
  }
  console.log(`  ${label}: ${Math.round((performance.now() - began) / 1000)} s`);
}

async function inEachMode(measures: Measure[], measure: (mode: Mode) => Promise<void>): Promise<void> {
  for (const mode of modes) await once(measures, () => measure(mode), mode);
}

buildGo();
console.log(
  `Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0]?.model}. CPU is in ms for each run.\n`,
);
printHeading();
// The servers whose memory is to be read go first, so that they come to rest while the others are measured.
await inEachMode(["hot", "policy", "cold", "turns", "idle"], sparse.measureSparse);
await inEachMode(["ports"], sparse.measurePorts);
await inEachMode(["open-cold", "add-service", "bystander", "open-idle"], measureOpen);
await inEachMode(["varied-idle", "varied-peer"], measureVaried);
await inEachMode(["register"], measureRegistration);
await inEachMode(["secure"], sparse.measureSecure);
await once(["reconnect"], measureReconnect);
await inEachMode(["peer"], sparse.measurePeer);
await inEachMode(["growth"], sparse.measureGrowth);
await inEachMode(["policy-edit"], measurePolicyEdit);
await once(["load"], sparse.measureLoad);
await once(["turns", "files"], sparse.measureYamlLoad);
await once(["files"], sparse.measureFiles);
await once(["pods"], measurePods);
await once(["sustained"], sparse.measureSustained);
await inEachMode(["wide"], measureWide);
await Promise.all(resting);
await once(["envoy"], () => runInNamespace("envoy.ts"));
await once(["traffic"], () => runInNamespace("traffic.ts"));
printResults({ ...flags, scale: scale === 1 ? undefined : scale });
