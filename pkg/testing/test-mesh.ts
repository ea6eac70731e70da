import type { MeshContext } from "../context/mesh-context.ts";
import { Engine } from "../control-plane/engine.ts";
import type { RenderedConfig } from "../inspect/render.ts";
import { sortedDiagnostics, type Diagnostic } from "../model/diagnostic.ts";
import type { Protocol } from "../model/protocol.ts";
import { DEFAULT_MESH, LABELS } from "../model/resource.ts";
import { fileDocuments } from "../model/yaml.ts";
import type { PluginList } from "../policy/plugin-list.ts";

export interface TestOptions {
  /** The API of your own Envoy, as a descriptor set: the path of its file, or its bytes. */
  readonly envoyApi?: string | Uint8Array | undefined;
}

export interface TestMesh {
  readonly mesh: (name?: string) => MeshContext;
  /** What the proxy `<mesh>.<name>` would be sent, decoded from the bytes. */
  readonly render: (proxy: string, options?: { zone?: string }) => Promise<RenderedConfig>;
  /** All that `meshloom validate` would report, failed hooks included. */
  readonly diagnostics: readonly Diagnostic[];
}

/** Plain objects, from those and from YAML text. */
export const plainResources = (resources: readonly unknown[]): unknown[] =>
  resources.flatMap((each) =>
    typeof each === "string" ? fileDocuments(Buffer.from(each), "").map(({ value }) => value) : each,
  );

/**
 * Loads resources, each a plain object or YAML text, beside the built-in policies and the given plugins.
 *
 * @example
 * const { render } = await testMesh([bufferLimit], [...sampleResources({ orders: "http" }), policy]);
 * const { clusters } = await render("default.client");
 */
export async function testMesh(
  plugins: PluginList,
  resources: readonly unknown[],
  { envoyApi }: TestOptions = {},
): Promise<TestMesh> {
  const engine = new Engine({ plugins, envoyApi });
  const { diagnostics } = await engine.publish(engine.store.apply(plainResources(resources)));
  return {
    mesh: (name = DEFAULT_MESH) => engine.store.mesh(name),
    render: async (proxy, { zone } = {}) => (await engine.render(proxy, { kind: "envoy", zone })).config,
    diagnostics: sortedDiagnostics([...diagnostics, ...(await engine.fullDiagnostics())]),
  };
}

/**
 * A small mesh: for each service a Dataplane and a cluster of its name, and the Dataplane `client`, which calls them all.
 * Each has the label `app`, with its name.
 */
export function sampleResources(services: Readonly<Record<string, Protocol>>): object[] {
  const entries = Object.entries(services);
  const dataplane = (name: string, index: number, lists: object) => ({
    type: "Dataplane",
    name,
    labels: { app: name },
    networking: { address: `10.0.${index >> 8}.${index & 255}`, ...lists },
  });
  const outbound = entries.map(([name], index) => ({ port: 10_001 + index, tags: { [LABELS.service]: name } }));
  return [
    dataplane("client", 1, { outbound }),
    ...entries.map(([name, protocol], index) => {
      const tags = { [LABELS.service]: name, ...(protocol !== "unknown" && { [LABELS.protocol]: protocol }) };
      return dataplane(name, index + 2, { inbound: [{ port: 8000, servicePort: 8080, tags }] });
    }),
  ];
}
