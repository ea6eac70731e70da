import { serviceRows } from "../../control-plane/service-rows.ts";
import { loadedEngine, type InputOptions } from "../input.ts";
import { print, printJson, reported, table } from "../output.ts";

export default async function services(options: InputOptions & { json?: boolean }): Promise<number> {
  const { store } = await loadedEngine(options);
  const rows = store.meshes().flatMap(serviceRows);
  if (options.json) printJson({ services: rows });
  else {
    const ifBalanced = (...cells: string[]) => (rows.some((row) => row.backendProtocol) ? cells : []);
    const lines = rows.map(
      ({ mesh, name, port, transport, protocol, ready, endpoints, backendProtocol, addresses, reason }) => [
        mesh,
        name,
        `${port ?? "-"}/${transport}`,
        protocol,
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
  return reported(store.diagnostics());
}
