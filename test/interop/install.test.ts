// The package as a user gets it, outside the checkout. A git install takes what is committed.
import { join } from "node:path";
import { expect, test } from "vitest";
import { HOST, nextPort } from "../support/network.ts";
import { INSTALLING, packedProject } from "../support/packed.ts";
import { project, ROOT } from "../support/project.ts";
import { until } from "../support/wait.ts";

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

const FILES = { "buffer-limit.ts": PLUGIN, "program.ts": PROGRAM };
const MESH = join(ROOT, "examples/mesh");

async function fromGit() {
  const { run, tool } = project({ "package.json": { type: "module" }, ...FILES });
  expect(await run("npm", "install", `git+file://${ROOT}`)).toMatchObject({ code: 0 });
  return {
    tool,
    meshloom: (line: string) => run("node_modules/.bin/meshloom", ...line.split(" ")),
    node: (file: string) => run(process.execPath, file),
  };
}

test.for([
  ["npm pack", () => packedProject({ files: FILES })],
  ["a git URL", fromGit],
])(
  "installed from %s, the command runs and an embedding program type-checks and runs",
  INSTALLING,
  async ([, install]) => {
    const { meshloom, tool, node } = await install();
    expect((await meshloom(`services -f ${MESH} --plugin buffer-limit.ts`)).stdout).toMatch(/orders +80\/TCP +http/);
    expect(await tool("tsc", "--strict", "--module", "nodenext", "--target", "es2022", "program.ts")).toMatchObject({
      code: 0,
      stdout: "",
    });
    // It returns only if nothing keeps the process alive.
    expect(await node("program.js")).toMatchObject({ code: 0, stdout: "http 0 function\n" });
  },
);

test(
  "a packed plugin is installed beside its peer, and a running control plane serves its kind",
  INSTALLING,
  async () => {
    const { meshloom, startMeshloom } = await packedProject({ examples: ["request-mirror"] });
    const api = `${HOST}:${nextPort()}`;
    startMeshloom(`run -f ${MESH} --plugin meshloom-plugin-request-mirror --xds ${HOST}:0 --api ${api}`);
    await until(async () => (await fetch(`http://${api}/readyz`)).ok);
    expect(await meshloom(`get MeshRequestMirror --api ${api}`)).toMatchObject({ code: 0, stderr: "" });
    expect((await fetch(`http://${api}/gui/assets/main.js`)).status).toBe(200);
  },
);
