// kumactl's `export` and `apply`, as the requests that it makes.
import { expect } from "vitest";
import { pluralOf } from "../../pkg/model/resource.ts";
import type { apiAt } from "./api.ts";

type Call = ReturnType<typeof apiAt>;

/** Kinds that are not Kuma's, which kumactl passes over. */
const UNKNOWN = new Set(["Endpoints", "EndpointSlice", "LoadBalancer", "Node", "Service"]);

const PROFILES = {
  federation: (kind) => kind.includeInFederation && !kind.policy?.isTargetRef,
  "federation-with-policies": (kind) => kind.includeInFederation,
  "no-dataplanes": ({ name }) => name !== "Secret" && name !== "Dataplane",
  all: ({ name }) => name !== "Secret",
};

export async function exportLikeKumactl(call: Call, profile: keyof typeof PROFILES, format = "universal") {
  const get = async (path: string) => {
    const { status, body } = await call(`GET ${path}`);
    expect([path, status]).toEqual([path, 200]);
    return body;
  };
  const kinds = (await get("/_resources")).resources.filter(
    (kind) => !UNKNOWN.has(kind.name) && PROFILES[profile](kind),
  );
  const meshes = (await get("/meshes")).items.map(({ name }) => `/meshes/${name}`);
  const exported: any[] = [];
  for (const { scope, path } of kinds)
    for (const list of (scope === "Mesh" ? meshes : [""]).map((prefix) => `${prefix}/${path}`))
      for (const item of (await get(list)).items)
        exported.push(format === "universal" ? item : await get(`${list}/${item.name}?format=k8s`));
  return exported;
}

/** Returns the warnings that it would print. */
export async function applyLikeKumactl(call: Call, resources: any[]): Promise<string[]> {
  const warnings: string[] = [];
  for (const body of resources) {
    const isGlobal = ["Mesh", "GlobalSecret", "HostnameGenerator", "Zone"].includes(body.type);
    const path = `${isGlobal ? "" : `/meshes/${body.mesh ?? "default"}`}/${pluralOf(body.type)}/${body.name}`;
    expect([200, 404]).toContain((await call(`GET ${path}`)).status);
    const answer = await call(`PUT ${path}`, { body });
    expect([200, 201], answer.raw).toContain(answer.status);
    warnings.push(...(answer.body.warnings ?? []));
  }
  return warnings;
}
