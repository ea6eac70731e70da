// What `services`, `render` and `explain` ask about: files, or a running control plane.
import type { Engine } from "../control-plane/engine.ts";
import { explanation, type Explanation } from "../inspect/explain.ts";
import { serviceRows, type ServiceRow } from "../inspect/service-rows.ts";
import type { Diagnostic } from "../model/diagnostic.ts";
import { runInSlices } from "../util/steps.ts";
import { clientFor, pathOf, Refusal, type Client, type ClientOptions } from "./client.ts";
import { loadedEngine, type InputOptions } from "./input.ts";
import { reported } from "./output.ts";

export type SubjectOptions = InputOptions & Partial<ClientOptions>;

interface Subject {
  services(): Promise<ServiceRow[]>;
  render(proxy: string, zone: string | undefined, listeners: string[] | undefined): ReturnType<Engine["render"]>;
  explain(proxy: string, options: { to?: string; zone?: string }): Promise<Explanation>;
  diagnostics(): Promise<Diagnostic[]>;
}

const local = (engine: Engine): Subject => ({
  services: async () => engine.store.meshes().flatMap(serviceRows),
  render: (proxy, zone, listeners) => engine.render(proxy, { kind: listeners ? "grpc" : "envoy", zone, listeners }),
  explain: (proxy, options) => explanation(engine, proxy, options),
  diagnostics: () => runInSlices(engine.store.checkAll()),
});

const remote = (client: Client): Subject => ({
  services: async () => (await client.get<{ services: ServiceRow[] }>("/_services")).services,
  render: (proxy, zone, grpc) => client.get(pathOf("_proxies", proxy, "render"), { zone, grpc }),
  explain: (proxy, { to, zone }) => client.get(pathOf("_proxies", proxy, "explain"), { to, zone }),
  diagnostics: () => client.diagnostics(),
});

export async function subjectOf(options: SubjectOptions): Promise<Subject> {
  const client = clientFor(options);
  const subject = client ? remote(client) : local(await loadedEngine(options));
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
