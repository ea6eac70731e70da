import { spawnSync } from "node:child_process";

/** Finds Envoy once for all tests. Without one they are skipped, loudly, except in CI. */
export default function setup() {
  const { status, stdout, stderr } = spawnSync(new URL("envoy.sh", import.meta.url).pathname, { encoding: "utf8" });
  process.env.MESHLOOM_TEST_ENVOY = status === 0 ? stdout.trim() : "";
  if (status === 0) return undefined;
  const reason = stderr.trim().split("\n").at(-1);
  if (process.env.CI === "true") throw new Error(`${reason}\nUnder CI=true a skipped test is a failure.`);
  const bar = "!".repeat(100);
  const shout = () =>
    console.error(`\n${bar}\nSKIPPED: every test that sends traffic through real Envoy.\n${reason}\n${bar}\n`);
  shout();
  return shout;
}
