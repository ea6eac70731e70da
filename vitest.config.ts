import { defineConfig } from "vitest/config";
import { noSkips } from "./test/support/no-skips.ts";

// Generous, since tests wait on conditions and a busy machine is slow to start an Envoy.
const shared = { testTimeout: 90_000, hookTimeout: 90_000 };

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
          exclude: ["test/{interop,conformance}/**"],
        },
      },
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
