import { dump } from "js-yaml";
import { sortedDiagnostics } from "../../model/diagnostic.ts";
import { loadedEngine, type InputOptions } from "../input.ts";
import { print, printJson, reported } from "../output.ts";

export default async function render(
  options: InputOptions & { proxy: string; zone?: string; json?: boolean; grpc?: string[] },
): Promise<number> {
  const engine = await loadedEngine(options);
  // The target as a client dials it, or the name that the client then asks for.
  const listeners = options.grpc?.map((target) => target.replace(/^xds:(\/\/)?\//, ""));
  const { config, diagnostics } = await engine
    .render(options.proxy, { kind: listeners ? "grpc" : "envoy", zone: options.zone, listeners })
    .catch((error: unknown) => {
      // The proxy may be missing because its Dataplane is invalid.
      reported(engine.store.diagnostics());
      throw error;
    });
  if (options.json) printJson(config);
  else print(dump(config, { lineWidth: -1 }).trimEnd());
  return reported(sortedDiagnostics([...engine.store.diagnostics(), ...diagnostics]));
}
