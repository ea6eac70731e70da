import { spawnSync } from "node:child_process";
import { announceSkip } from "./announce-skip.ts";

/** Finds Envoy once for all tests. Without one they are skipped, loudly, except in CI. */
export default function setup() {
  const { status, stdout, stderr } = spawnSync(new URL("envoy.sh", import.meta.url).pathname, { encoding: "utf8" });
  process.env.MESHLOOM_TEST_ENVOY = status === 0 ? stdout.trim() : "";
  if (status === 0) return undefined;
  const reason = stderr.trim().split("\n").at(-1);
  const shout = () => announceSkip("every test that sends traffic through real Envoy", reason);
  shout();
  return shout;
}
