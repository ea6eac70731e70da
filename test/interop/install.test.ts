// The package as a user gets it, outside the checkout. A git install takes what is committed.
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { HOST, nextPort } from "../support/network.ts";
import { installedProject, INSTALLING, packedProject } from "../support/packed.ts";
import { project, ROOT } from "../support/project.ts";
import { until } from "../support/wait.ts";

const firstExample = (page: string) => /^```ts.*\n([^]*?)^```/m.exec(readFileSync(join(ROOT, page), "utf8"))[1];

const { exports } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const ENTRY_POINTS = Object.keys(exports).flatMap((path) => (exports[path].types ? join("meshloom", path) : []));

// Each entry point is imported, since one whose types mention a library that is copied in would not type-check.
const PROGRAM = `
${ENTRY_POINTS.map((name) => `import "${name}";`).join("\n")}
import { sampleResources, testMesh } from "meshloom/testing";
${firstExample("README.md").replace(":5678", ":0")}
const { render } = await testMesh([bufferLimit], [...sampleResources({ orders: "http" }), ...plane.resources()]);
console.log((await render("default.client")).clusters[0]?.perConnectionBufferLimitBytes);`;

const FILES = { "buffer-limit.ts": firstExample("docs/plugins.md"), "program.ts": PROGRAM };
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
  "installed from %s, the command runs and the README's program type-checks and runs",
  INSTALLING,
  async ([, install]) => {
    const { meshloom, tool, node } = await install();
    expect((await meshloom(`services -f ${MESH} --plugin buffer-limit.ts`)).stdout).toMatch(/orders +80\/TCP +http/);
    expect(
      await tool("tsc", "--strict", "--module", "nodenext", "--target", "es2022", ...Object.keys(FILES)),
    ).toMatchObject({
      code: 0,
      stdout: "",
    });
    // It returns only if nothing keeps the process alive.
    expect(await node("program.js")).toMatchObject({ code: 0, stdout: "65536\n" });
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

test("an install takes less than 40 MB of disk", INSTALLING, async () => {
  const { stdout } = await project().run("du", "-sk", join(await installedProject(), "node_modules"));
  expect(Number.parseInt(stdout) * 1024).toBeLessThan(40e6);
});

test("each library that is copied in comes with its licence", INSTALLING, async () => {
  const vendor = join(await installedProject(), "node_modules/meshloom/dist/vendor");
  const read = (file: string) => readFileSync(join(vendor, file), "utf8");
  const code = readdirSync(vendor, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".js"));
  const copied = new Set(
    code.flatMap((file) => read(file).match(/(?<=^\/\/.* node_modules\/)(@[^/]+\/)?[^/]+/gm) ?? []),
  );
  expect(copied).toContain("@kubernetes/client-node");
  const licences = read("LICENSES.txt");
  expect([...copied].filter((name) => !licences.includes(`# ${name} `))).toEqual([]);
  expect(licences.match(/^# \S+ \d\S+ \((?!MIT|ISC|Apache-2\.0|BSD-\d-Clause).*/gm)).toBeNull();
});

test("neither Kubernetes' client nor PostgreSQL's is loaded unless it is used", INSTALLING, async () => {
  const { dir, meshloom, startMeshloom } = await packedProject();
  const clients = ["node_modules/pg", "node_modules/meshloom/dist/vendor/@kubernetes"];
  for (const client of clients) rmSync(join(dir, client), { recursive: true });
  const [xds, api] = [`${HOST}:0`, `${HOST}:${nextPort()}`];
  const plane = startMeshloom(`run -f ${MESH} --xds ${xds} --api ${api}`);
  await until(async () => (await fetch(`http://${api}/readyz`)).ok);
  expect(await (await fetch(`http://${api}/metrics`)).text()).toContain("meshloom_revision");
  await plane.kill();
  for (const flags of ["--kubernetes --kubeconfig none", `--store postgres://${HOST}:${nextPort()}/none`])
    expect((await meshloom(`run --xds ${xds} --api ${HOST}:0 ${flags}`)).stderr).toContain("Cannot find");
});
