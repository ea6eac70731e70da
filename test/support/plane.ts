import { expect, onTestFinished } from "vitest";
import { createControlPlane, type ControlPlaneOptions } from "../../pkg/control-plane/index.ts";
import { startEnvoy, type EnvoyOptions, type Mode } from "./envoy.ts";
import { HOST } from "./network.ts";

/** A logger that keeps what it is told. */
export function recordingLogger() {
  const lines: Record<string, any>[] = [];
  const at = (level: string) => (fields: object, message: string) => void lines.push({ level, message, ...fields });
  return { lines, debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

/** A control plane on a free port, which closes when the test ends. */
export async function startPlane(resources: unknown[] = [], options: ControlPlaneOptions = {}) {
  const logger = recordingLogger();
  const plane = await createControlPlane({ logger, ...options, xds: { listen: `${HOST}:0`, ...options.xds } });
  onTestFinished(async () => {
    await plane.close();
    expect(logger.lines.filter(({ message }) => message.includes("internal error"))).toEqual([]);
  });
  const settled = async ({ revision, diagnostics }: Awaited<ReturnType<typeof plane.apply>>) => {
    expect(diagnostics.filter(({ severity }) => severity === "error")).toEqual([]);
    await plane.acknowledged(revision, { signal: AbortSignal.timeout(60_000) });
    return diagnostics;
  };
  /** Each expects no error, and waits for the connected proxies. */
  const apply = async (...changed: unknown[]) => settled(await plane.apply(changed));
  const remove = async (...refs: { type: string; name: string; mesh?: string }[]) => settled(await plane.delete(refs));
  await apply(...resources);
  return { plane, apply, remove, logs: logger.lines, xds: plane.xdsAddress! };
}

/** The same, with real Envoys. The test fails if one of them rejects anything. */
export async function startMesh(mode: Mode, resources: unknown[], options: ControlPlaneOptions = {}) {
  const started = await startPlane(resources, options);
  const proxy = async (name: string, envoyOptions: Partial<EnvoyOptions> = {}) => {
    const envoy = await startEnvoy({
      id: name.includes(".") ? name : `default.${name}`,
      xds: started.xds,
      mode,
      ...envoyOptions,
    });
    onTestFinished(() => expect(started.logs.filter(({ message }) => message.includes("rejected"))).toEqual([]));
    return envoy;
  };
  return { ...started, proxy };
}

/** The diagnostics and the rendered configuration of one proxy, with no server. */
export async function rendered(resources: unknown[], proxy = "default.web", options: ControlPlaneOptions = {}) {
  const plane = await createControlPlane(options);
  onTestFinished(() => plane.close());
  const { diagnostics } = await plane.apply(resources);
  return { plane, diagnostics, ...(await plane.render(proxy)) };
}
