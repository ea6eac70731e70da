// Each folder is a case: input.yaml, what each of its proxies is sent, and any warnings. They only show that nothing changed.
// A proxy that grpc-targets.yaml lists is a gRPC client that dials those targets. Update the output with `vitest -u`.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { load, loadAll } from "js-yaml";
import { expect, onTestFinished, test } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { BUILT_IN_PLUGINS } from "../../pkg/plugins/index.ts";
import { testMesh } from "../../pkg/testing/index.ts";

const cases = readdirSync(import.meta.dirname, { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .map(({ name }) => name);

const pathOf = (name: string, file = "") => join(import.meta.dirname, name, file);
const asText = (value: unknown) => `${JSON.stringify(value, null, 2)}\n`;
const inputOf = (name: string): any[] => loadAll(readFileSync(pathOf(name, "input.yaml"), "utf8"));

/** The text of each output file, by name. It is decoded from the bytes that we serve, so a field lost in encoding shows. */
async function renderFiles(name: string, resources: any[]): Promise<Map<string, string>> {
  const targetsFile = pathOf(name, "grpc-targets.yaml");
  const targets: any = existsSync(targetsFile) ? load(readFileSync(targetsFile, "utf8")) : {};
  const plane = await createControlPlane();
  onTestFinished(() => plane.close());
  await plane.apply(resources);
  const files = new Map<string, string>();
  for (const proxy of resources.filter(({ type }) => type === "Dataplane" || type === "LoadBalancer")) {
    const id = `${proxy.mesh ?? "default"}.${proxy.name}`;
    for (const [type, list] of Object.entries(await plane.render(id, { zone: "a", grpc: targets[id] })))
      if (list.length > 0) files.set(`${id}.${type}.json`, asText(list));
  }
  return files;
}

test.for(cases)("%s", async (name) => {
  const { diagnostics } = await testMesh([], inputOf(name));
  expect(diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);
  const files = await renderFiles(name, inputOf(name));
  expect(files.size).toBeGreaterThan(0);
  if (diagnostics.length > 0) files.set("warnings.json", asText(diagnostics));
  for (const [file, text] of files) await expect(text).toMatchFileSnapshot(pathOf(name, file));
  const stale = readdirSync(pathOf(name)).filter((file) => file.endsWith(".json") && !files.has(file));
  expect(stale, "these are no longer made; delete them if that is meant").toEqual([]);
});

test.for(BUILT_IN_PLUGINS.map(({ kind }) => kind))("%s has a golden of its own, which it changes", async (kind) => {
  const name = cases.find((each) => each.replaceAll("-", "").startsWith(kind.toLowerCase()));
  if (!name) expect.fail(`add a folder whose name starts with ${kind}, in kebab case`);
  const others = inputOf(name).filter(({ type }) => type !== kind);
  expect(await renderFiles(name, others)).not.toEqual(await renderFiles(name, inputOf(name)));
});
