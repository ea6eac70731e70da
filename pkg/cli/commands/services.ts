import { protocolMap } from "../../context/mesh-context.ts";
import { compareText } from "../../model/diagnostic.ts";
import { loadedEngine, type InputOptions } from "../input.ts";
import { print, printJson, reported, table } from "../output.ts";

export default async function services(options: InputOptions & { json?: boolean }): Promise<number> {
  const { store } = await loadedEngine(options);
  const rows = [...store.snapshot.values()]
    .toSorted((a, b) => compareText(a.mesh, b.mesh))
    .flatMap((state) =>
      protocolMap(state).map(([id, { name, port, transport, protocol, reason }]) => {
        const endpoints = state.get("endpoints", id) ?? [];
        return {
          mesh: state.mesh,
          name,
          port,
          transport,
          protocol,
          reason,
          endpoints: endpoints.length,
          ready: endpoints.filter(({ ready }) => ready).length,
        };
      }),
    );
  if (options.json) printJson({ services: rows });
  else {
    const lines = rows.map((row) => [
      row.mesh,
      row.name,
      `${row.port ?? "-"}/${row.transport}`,
      row.protocol,
      `${row.ready}/${row.endpoints}`,
      row.reason,
    ]);
    print(table([["MESH", "SERVICE", "PORT", "PROTOCOL", "READY", "REASON"], ...lines]));
  }
  return reported(store.diagnostics());
}
