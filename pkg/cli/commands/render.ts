import { dump } from "js-yaml";
import { sortedDiagnostics } from "../../model/diagnostic.ts";
import { loadedEngine, type InputOptions } from "../input.ts";
import { print, printJson, reported } from "../output.ts";

export default async function render(
  options: InputOptions & { proxy: string; zone?: string; json?: boolean },
): Promise<number> {
  const engine = await loadedEngine(options);
  const { config, diagnostics } = await engine
    .render(options.proxy, { kind: "envoy", zone: options.zone })
    .catch((error: unknown) => {
      // The proxy may be missing because its Dataplane is invalid.
      reported(engine.store.diagnostics());
      throw error;
    });
  if (options.json) printJson(config);
  else print(dump(config, { lineWidth: -1 }).trimEnd());
  return reported(sortedDiagnostics([...engine.store.diagnostics(), ...diagnostics]));
}
