// `make bench`, or `npx jiti test/bench/run.ts [measure...] [delta|sotw] [flag...]` for a part. See docs/performance.md.
import { cpus } from "node:os";
import { measureOpen, measurePolicyEdit, measureVaried, measureWide } from "./dense.ts";
import { measureEnvoy } from "./envoy.ts";
import { resting } from "./methods.ts";
import { flags, modes, scale, wanted } from "./options.ts";
import { measurePods } from "./pods.ts";
import { buildGo } from "./processes.ts";
import { measureRegistration } from "./registration.ts";
import { printHeading, printResults } from "./report.ts";
import { measureFiles, measureLoad, measureSecure, measureSparse, measureSustained } from "./sparse.ts";

buildGo();
console.log(
  `Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0]?.model}. CPU is in ms for each run.\n`,
);
printHeading();
// The servers whose memory is to be read go first, so that they come to rest while the others are measured.
if (wanted("hot", "policy", "cold", "growth", "idle")) for (const mode of modes) await measureSparse(mode);
if (wanted("open-cold", "add-service", "bystander", "open-idle")) for (const mode of modes) await measureOpen(mode);
if (wanted("varied-idle")) for (const mode of modes) await measureVaried(mode);
if (wanted("policy-edit")) for (const mode of modes) await measurePolicyEdit(mode);
if (wanted("load")) await measureLoad();
if (wanted("files")) await measureFiles();
if (wanted("register")) for (const mode of modes) await measureRegistration(mode);
if (wanted("pods")) await measurePods();
if (wanted("secure")) await measureSecure();
if (wanted("sustained")) await measureSustained();
if (wanted("wide")) for (const mode of modes) await measureWide(mode);
await Promise.all(resting);
if (wanted("envoy")) measureEnvoy();
printResults({ ...flags, scale: scale === 1 ? undefined : scale });
