import { dump } from "js-yaml";
import type { ApiKind } from "../../api/kinds.ts";
import { DEFAULT_MESH } from "../../model/resource.ts";
import { Client, pathOf, type ClientOptions } from "../client.ts";
import { print, printJson, table, UsageError } from "../output.ts";

interface Shown {
  mesh?: string;
  name?: string;
  modificationTime?: string;
  /** Kubernetes' own kinds have this in place of the rest. */
  metadata?: { name?: string; namespace?: string };
}

export const collectionPath = ({ scope, path }: ApiKind, mesh = DEFAULT_MESH): string =>
  scope === "Mesh" ? pathOf("meshes", mesh, path) : pathOf(path);

function row({ mesh = "-", name, metadata, modificationTime: time }: Shown, kind: ApiKind): string[] {
  const namespace = kind.name === "Node" ? [] : (metadata?.namespace ?? "default");
  // Only what is stored has times.
  return [mesh, name ?? [metadata?.name, namespace].flat().join("."), !time || time.startsWith("0001") ? "-" : time];
}

export default async function get(
  options: ClientOptions & { operands: string[]; mesh?: string; allMeshes?: boolean; json?: boolean },
): Promise<number> {
  const [written = "", name] = options.operands;
  if (options.allMeshes && name !== undefined)
    throw new UsageError("--all-meshes is for lists; use --mesh with a name");
  const client = new Client(options);
  const kind = await client.kind(written);
  const path = options.allMeshes ? pathOf(kind.path) : collectionPath(kind, options.mesh);
  if (name === undefined) {
    const items = await client.all<Shown>(path);
    if (options.json) printJson({ total: items.length, items });
    else print(table([["MESH", "NAME", "STORED"], ...items.map((item) => row(item, kind))]));
    return 0;
  }
  const resource = await client.get(path + pathOf(name));
  if (options.json) printJson(resource);
  else print(dump(resource, { lineWidth: -1 }).trimEnd());
  return 0;
}
