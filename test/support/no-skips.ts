import type { Reporter } from "vitest/node";

/** In CI, whatever a test needs must be there, so a skip fails the run. */
export const noSkips: Reporter = {
  onTestCaseResult(test) {
    if (test.result().state !== "skipped") return;
    console.error(`Skipped under CI=true, which is a failure: ${test.fullName}`);
    process.exitCode = 1;
  },
};
