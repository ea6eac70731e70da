// What `services`, `render` and `explain` ask about: files, or a running control plane.
import type { ControlPlane, Explanation } from "../control-plane/index.ts";
import { internalsOf, type Internals } from "../control-plane/internals.ts";
import { serviceRows, type ServiceRow } from "../inspect/service-rows.ts";
import type { Diagnostic } from "../model/diagnostic.ts";
import { runInSlices } from "../util/steps.ts";
import { clientFor, pathOf, Refusal, type Client, type ClientOptions } from "./client.ts";
import { offlinePlane, type InputOptions } from "./input.ts";
import { reported } from "./output.ts";

export type SubjectOptions = InputOptions & Partial<ClientOptions>;

interface Subject {
  services(): Promise<ServiceRow[]>;
  render(proxy: string, zone: string | undefined, listeners: string[] | undefined): ReturnType<Internals["render"]>;
  explain(proxy: string, options: { to?: string; zone?: string }): Promise<Explanation>;
  diagnostics(): Promise<Diagnostic[]>;
}

function local(plane: ControlPlane): Subject {
  const internals = internalsOf(plane);
  return {
    services: async () => internals.store.meshes().flatMap(serviceRows),
    render: (proxy, zone, grpc) => internals.render(proxy, { zone, grpc }),
    explain: (proxy, options) => plane.explain(proxy, options),
    // `plane.diagnostics()` keeps each check's result for the next call, and here there is none.
    diagnostics: () => runInSlices(internals.store.checkAll()),
  };
}

const remote = (client: Client): Subject => ({
  services: async () => (await client.get<{ services: ServiceRow[] }>("/_services")).services,
  render: (proxy, zone, grpc) => client.get(pathOf("_proxies", proxy, "render"), { zone, grpc }),
  explain: (proxy, { to, zone }) => client.get(pathOf("_proxies", proxy, "explain"), { to, zone }),
  diagnostics: () => client.diagnostics(),
});

export async function subjectOf(options: SubjectOptions): Promise<Subject> {
  const client = clientFor(options);
  const subject = client ? remote(client) : local(await offlinePlane(options));
  // The proxy may be missing because its Dataplane is invalid.
  const withDiagnostics = async (error: unknown): Promise<never> => {
    if (!client || error instanceof Refusal) reported(await subject.diagnostics());
    throw error;
  };
  return {
    ...subject,
    render: (...request) => subject.render(...request).catch(withDiagnostics),
    explain: (...request) => subject.explain(...request).catch(withDiagnostics),
  };
}
