import { dump } from "js-yaml";
import { sortedDiagnostics } from "../../model/diagnostic.ts";
import { print, printJson, reported } from "../output.ts";
import { subjectOf, type SubjectOptions } from "../subject.ts";

export default async function render(
  options: SubjectOptions & { proxy: string; zone?: string; json?: boolean; grpc?: string[] },
): Promise<number> {
  const subject = await subjectOf(options);
  // The target as a client dials it, or the name that the client then asks for.
  const listeners = options.grpc?.map((target) => target.replace(/^xds:(\/\/)?\//, ""));
  const { config, diagnostics } = await subject.render(options.proxy, options.zone, listeners);
  if (options.json) printJson(config);
  else print(dump(config, { lineWidth: -1 }).trimEnd());
  return reported(sortedDiagnostics([...(await subject.diagnostics()), ...diagnostics]));
}
