// V8 spends memory to save time, and left alone would double the agent's size in a few scrapes.
import { getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const GARBAGE_BYTES = 2 * 1024 * 1024;

let collectGarbage: (() => void) | undefined;
let usedAfterCollection = 0;

function usedBytes(): number {
  const { used_heap_size: heap, external_memory: buffers } = getHeapStatistics();
  return heap + buffers;
}

/** Keeps the young generation at its first size, and does without the optimising compiler. */
export function preferSmallHeap(): void {
  setFlagsFromString("--semi-space-growth-factor=1 --optimize-for-size --no-opt --expose-gc");
}

/** Call it often during long work. */
export function limitGarbage(): void {
  if (usedBytes() < usedAfterCollection + GARBAGE_BYTES) return;
  (collectGarbage ??= runInNewContext("gc") as () => void)();
  usedAfterCollection = usedBytes();
}
