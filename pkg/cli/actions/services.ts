import { print, printJson, reported, table } from "../output.ts";
import { subjectOf, type SubjectOptions } from "../subject.ts";

const listed = (items: readonly string[] | undefined) => items?.join() || "-";

export default async function services(options: SubjectOptions & { json?: boolean }): Promise<number> {
  const subject = await subjectOf(options);
  const rows = await subject.services();
  if (options.json) printJson({ services: rows });
  else {
    const ifBalanced = (...cells: string[]) => (rows.some((row) => row.backendProtocol) ? cells : []);
    const lines = rows.map((row) => [
      row.mesh,
      row.name,
      `${row.port ?? "-"}/${row.transport}`,
      row.appProtocol ? `${row.appProtocol}/${row.protocol}` : row.protocol,
      `${row.ready}/${row.endpoints}`,
      ...ifBalanced(row.backendProtocol ?? "-", listed(row.addresses)),
      row.reason,
      listed(row.meshAddresses),
      listed(row.hostnames),
    ]);
    const heads = ["MESH", "SERVICE", "PORT", "PROTOCOL", "READY", ...ifBalanced("BACKEND", "ADDRESS"), "REASON"];
    print(table([[...heads, "VIP", "HOSTNAMES"], ...lines]));
  }
  return reported(await subject.diagnostics());
}
