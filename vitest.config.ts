import { defineConfig } from "vitest/config";
import { noSkips } from "./test/support/no-skips.ts";

// Generous, since tests wait on conditions and a busy machine is slow to start an Envoy.
const shared = { testTimeout: 90_000, hookTimeout: 90_000, unstubEnvs: true, restoreMocks: true };

// These mock a module, count calls or leave a mark on their process. The others share workers, which spares loading the source anew.
const ALONE = ["test/unit/{loading,growth}.test.ts", "test/embedding/api.test.ts"];

export default defineConfig({
  test: {
    maxWorkers: 3,
    reporters: process.env.CI === "true" ? ["default", noSkips] : ["default"],
    globalSetup: "test/support/find-envoy.ts",
    projects: [
      {
        test: {
          ...shared,
          name: "default",
          include: ["test/**/*.test.ts"],
          exclude: ["test/{interop,conformance,soak}/**", ...ALONE],
          isolate: false,
        },
      },
      { test: { ...shared, name: "default-alone", include: ALONE } },
      { test: { ...shared, name: "soak", include: ["test/soak/*.test.ts"] } },
      {
        test: {
          ...shared,
          name: "interop",
          include: ["test/interop/**/*.test.ts"],
          globalSetup: "test/support/packed-setup.ts",
        },
      },
    ],
  },
});
