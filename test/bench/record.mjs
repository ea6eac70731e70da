// Writes down every proxy's encoded resources, and what each step makes of them. The floor and go-control-plane
// serve this, and the load generator checks what any server sent against it.
import { writeFileSync } from "node:fs";
import { Engine } from "../../dist/control-plane/engine.js";
import { valueBytes } from "../../dist/envoy/resource.js";
import { MESSAGE_NAMES, typeUrl } from "../../dist/envoy/types.js";
import { readJson } from "./commands.mjs";

const [meshPath, stepsPath, output] = process.argv.slice(2);
const mesh = readJson(meshPath);
const engine = new Engine();

async function apply(resources) {
  const { diagnostics } = await engine.publish(engine.store.apply(resources));
  await engine.generator.idle();
  if (diagnostics.length > 0) throw new Error(`the mesh is faulty: ${JSON.stringify(diagnostics[0])}`);
}

const content = (resource) => ({ version: resource.version, value: valueBytes(resource).toString("base64") });

await apply(mesh.resources);
const opened = mesh.proxies.map((id) => engine.generator.open(id, { kind: "envoy" }));
await engine.generator.idle();

const positions = new Map();
let changed = new Map();
const proxies = opened.map(({ id, feed }) => {
  const own = new Map();
  for (const resource of Object.values(feed.resources).flatMap((byName) => [...byName.values()])) {
    if (!positions.has(resource)) positions.set(resource, positions.size);
    own.set(resource.type + resource.name, positions.get(resource));
  }
  feed.watchers.add({
    feedChanged(changes) {
      for (const { type, name, resource } of changes) changed.set(own.get(type + name), resource);
    },
  });
  return { id, resources: [...own.values()] };
});

const steps = {};
for (const step of readJson(stepsPath)) {
  changed = new Map();
  await apply(step.apply);
  steps[step.name] = Array.from(changed, ([position, resource]) => ({ resource: position, ...content(resource) }));
}
const resources = Array.from(positions.keys(), (resource) => ({
  type: typeUrl(MESSAGE_NAMES[resource.type]),
  name: resource.name,
  ...content(resource),
}));
writeFileSync(output, JSON.stringify({ resources, proxies, steps }));
await engine.close();
