import { internalsOf } from "../../control-plane/internals.ts";
import { formatDiagnostic, hasErrors } from "../../model/diagnostic.ts";
import { offlinePlane, type InputOptions } from "../input.ts";
import { counted, print, printJson } from "../output.ts";

export default async function validate(options: InputOptions & { json?: boolean }): Promise<number> {
  const internals = internalsOf(await offlinePlane(options));
  const diagnostics = await internals.fullDiagnostics();
  if (options.json) printJson({ diagnostics });
  else {
    const errors = diagnostics.filter(({ severity }) => severity === "error").length;
    const resources = internals.store.snapshot.reduce((sum, { tables }) => sum + tables.resources.size, 0);
    for (const diagnostic of diagnostics) print(formatDiagnostic(diagnostic));
    print(
      `${counted(resources, "resource")} loaded, ${counted(errors, "error")}, ${counted(diagnostics.length - errors, "warning")}`,
    );
  }
  return hasErrors(diagnostics) ? 1 : 0;
}
