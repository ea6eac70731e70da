import type { MeshContext } from "../context/mesh-context.ts";
import type { Diagnostic } from "../model/diagnostic.ts";
import { DEFAULT_MESH } from "../model/resource.ts";
import { MeshStore, type ApplyResult, type Commit, type MeshOptions, type ResourceRef } from "../sources/mesh-store.ts";

export interface MeshContextBuilder {
  /** Adds or replaces resources, given as plain objects in Universal or Kubernetes form. */
  apply(resources: readonly unknown[]): ApplyResult;
  delete(resources: readonly ResourceRef[]): ApplyResult;
  /** The mesh as it is now. Later changes leave this context as it is. */
  mesh(name?: string): MeshContext;
  /** Everything that is wrong with the resources. */
  diagnostics(): Diagnostic[];
}

/**
 * Builds `MeshContext`s with no server. Each is made from the one before and the resources that changed.
 *
 * @example
 * const builder = createMeshContextBuilder();
 * builder.apply(resources);
 * builder.mesh("default").protocol("orders"); // "http"
 */
export function createMeshContextBuilder(options: MeshOptions = {}): MeshContextBuilder {
  const store = new MeshStore(options);
  const result = ({ diagnostics }: Commit) => ({ revision: store.revision, diagnostics });
  return {
    apply: (resources) => result(store.apply(resources)),
    delete: (resources) => result(store.delete(resources)),
    mesh: (name = DEFAULT_MESH) => store.mesh(name),
    diagnostics: () => store.diagnostics(),
  };
}
