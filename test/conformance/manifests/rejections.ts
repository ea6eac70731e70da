// The reasons for which we may reject one of Kuma's own examples. Each looks at the document, not at our message.
import assert from "node:assert/strict";
import { load } from "js-yaml";
import { Engine } from "../../../pkg/control-plane/engine.ts";
import { httpManagers } from "../../../pkg/envoy/builders.ts";
import { caller, endpoint } from "../../support/resources.ts";

const valueAt = (document, path) => path.reduce((value, key) => value[key], document);

/** Kuma's `ValidateTargetRef` refuses the same field. */
function kumaRejects(document, path): boolean {
  if (path.at(-2) !== "targetRef") return false;
  const ref = valueAt(document, path.slice(0, -1));
  if (path.at(-1) === "tags") return ref.kind === "Dataplane" && Object.keys(ref.tags).length > 0;
  if (path.at(-1) !== "name") return false;
  return ref.kind === "Mesh" ? Boolean(ref.name) : ref.kind === "MeshService" && !ref.name && !ref.labels;
}

/** A patch adds a filter, and Envoy refuses a sound listener once that filter is in it. */
async function envoyRejects(document, path, validate): Promise<boolean> {
  const subject = path.at(-2);
  if (path.at(-1) !== "value" || (subject !== "httpFilter" && subject !== "networkFilter")) return false;
  const { operation, value } = valueAt(document, path.slice(0, -1));
  if (!operation.startsWith("Add")) return false;
  const engine = new Engine();
  await engine.publish(engine.store.apply([caller("web", { 10_000: "api" }), endpoint("api-1", "api", "http", 80)]));
  const { config } = await engine.render("default.web", { kind: "envoy" });
  assert.equal(await validate(config), undefined);
  const [listener] = config.listeners;
  const chain = subject === "httpFilter" ? httpManagers(listener)[0].httpFilters : listener.filterChains[0].filters;
  chain.unshift(load(value));
  return (await validate(config)) !== undefined;
}

/** Who else rejects the field, if anyone. */
export async function alsoRejectedBy(document, { path }, validate): Promise<string | undefined> {
  if (kumaRejects(document, path)) return "Kuma";
  return (await envoyRejects(document, path, validate)) ? "Envoy" : undefined;
}
