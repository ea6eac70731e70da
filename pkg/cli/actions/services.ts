import { print, printJson, reported, table } from "../output.ts";
import { subjectOf, type SubjectOptions } from "../subject.ts";

export default async function services(options: SubjectOptions & { json?: boolean }): Promise<number> {
  const subject = await subjectOf(options);
  const rows = await subject.services();
  if (options.json) printJson({ services: rows });
  else {
    const ifBalanced = (...cells: string[]) => (rows.some((row) => row.backendProtocol) ? cells : []);
    const lines = rows.map(
      ({
        mesh,
        name,
        port,
        transport,
        protocol,
        appProtocol,
        ready,
        endpoints,
        backendProtocol,
        addresses,
        reason,
      }) => [
        mesh,
        name,
        `${port ?? "-"}/${transport}`,
        appProtocol ? `${appProtocol}/${protocol}` : protocol,
        `${ready}/${endpoints}`,
        ...ifBalanced(backendProtocol ?? "-", addresses?.join() || "-"),
        reason,
      ],
    );
    print(
      table([
        ["MESH", "SERVICE", "PORT", "PROTOCOL", "READY", ...ifBalanced("BACKEND", "ADDRESS"), "REASON"],
        ...lines,
      ]),
    );
  }
  return reported(await subject.diagnostics());
}
