import { expect, test } from "vitest";
import { rendered } from "../support/plane.ts";
import { caller, service } from "../support/resources.ts";

const synced = (name: string) => ({
  type: "MeshService",
  name,
  labels: { "kuma.io/display-name": "api" },
  spec: { ports: [{ port: 80 }] },
});

test("a cluster goes by its service's display name only while no other service has it", async () => {
  const web = caller("web", { 1: { backendRef: service("api-x1", { port: 80 }) } });
  const { plane } = await rendered([web, synced("api-x1")]);
  const names = async () => (await plane.render("default.web")).clusters.map(({ name }) => name);
  expect(await names()).toEqual(["kri_msvc_default___api_80"]);
  await plane.apply([synced("api-x2")]);
  expect(await names()).toEqual(["kri_msvc_default___api-x1_80"]);
});
