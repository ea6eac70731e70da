/** Long work, written as a generator that yields wherever it may pause. The caller chooses whether it does. */
export type Steps<Result> = Generator<void, Result, void>;

const SLICE_MS = 5;

export function runAtOnce<Result>(steps: Steps<Result>): Result {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

/** Gives the event loop a turn every few milliseconds, so that proxies and health checks are still answered. */
export async function runInSlices<Result>(steps: Steps<Result>): Promise<Result> {
  for (let pauseAt = performance.now() + SLICE_MS; ;) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() < pauseAt) continue;
    await new Promise(setImmediate);
    pauseAt = performance.now() + SLICE_MS;
  }
}

/** Like `flatMap`, with a step for each item. */
export function* flatMapInSteps<Item, Result>(
  items: Iterable<Item>,
  map: (item: Item) => readonly Result[],
): Steps<Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    for (const result of map(item)) results.push(result);
    yield;
  }
  return results;
}
