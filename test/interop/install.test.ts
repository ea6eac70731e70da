// The package as a user gets it, outside the checkout. A git install takes what is committed.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { folderWith } from "../support/folder.ts";

const ROOT = join(import.meta.dirname, "../..");

const PLUGIN = `
import { definePolicy, isHttp, z } from "meshloom/plugin";

export default definePolicy({
  kind: "MeshBufferLimit",
  conf: z.object({ bytes: z.int().positive() }),
  outbound: {
    cluster(cluster, { conf, destination, mesh }) {
      if (isHttp(mesh.protocol(destination))) cluster.perConnectionBufferLimitBytes = conf.bytes;
    },
  },
});`;

const PROGRAM = `
import { createControlPlane } from "meshloom";
import { createXdsServer } from "meshloom/xds";
import bufferLimit from "./buffer-limit.js";

const resources = [
  { type: "Dataplane", name: "orders-1", networking: { address: "10.0.0.1", inbound: [{ port: 80, tags: { "kuma.io/service": "orders", "kuma.io/protocol": "http" } }] } },
  { type: "MeshBufferLimit", name: "all", spec: { to: [{ targetRef: { kind: "Mesh" }, default: { bytes: 1024 } }] } },
];
const plane = await createControlPlane({ plugins: [bufferLimit], xds: { listen: "127.0.0.1:0" } });
const { revision, diagnostics } = await plane.apply(resources);
console.log(plane.mesh("default").protocol("orders"), diagnostics.length, typeof createXdsServer);
await plane.acknowledged(revision);
await plane.close();`;

test.for(["npm pack", "a git URL"])(
  "installed from %s, the command runs and an embedding program type-checks and runs",
  { timeout: 600_000 },
  (source) => {
    const { dir } = folderWith({
      "package.json": '{ "type": "module" }',
      "buffer-limit.ts": PLUGIN,
      "program.ts": PROGRAM,
    });
    const run = (command: string, ...args: string[]) =>
      execFileSync(command, args, { cwd: dir, encoding: "utf8", timeout: 300_000 });
    const from =
      source === "npm pack"
        ? `./${run("npm", "pack", "--silent", "--ignore-scripts", ROOT).trim().split("\n").at(-1)}`
        : `git+file://${ROOT}`;
    run("npm", "install", "--silent", from);

    expect(
      run("node_modules/.bin/meshloom", "services", "-f", join(ROOT, "examples/mesh"), "--plugin", "buffer-limit.ts"),
    ).toMatch(/orders +80\/TCP +http/);
    run(join(ROOT, "node_modules/.bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2022", "program.ts");
    // It returns only if nothing keeps the process alive.
    expect(run(process.execPath, "program.js")).toBe("http 0 function\n");
  },
);
