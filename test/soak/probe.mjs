// Loaded into the control plane's process. It logs what is still held after a full collection, Buffers included.
import { getHeapCodeStatistics } from "node:v8";

setInterval(() => {
  // The second takes what the first one's finalizers let go.
  for (let pass = 0; pass < 2; pass++) globalThis.gc();
  const { heapUsed, external, rss } = process.memoryUsage();
  // V8 goes on optimising for many minutes, so its code is counted apart.
  const { code_and_metadata_size: compiled, bytecode_and_metadata_size: bytecode } = getHeapCodeStatistics();
  const code = compiled + bytecode;
  console.error(JSON.stringify({ msg: "memory", held: heapUsed + external - code, code, rss }));
}, Number(process.env.SOAK_SAMPLE_MS)).unref();
