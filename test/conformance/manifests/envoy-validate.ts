// Asks Envoy whether it would accept a proxy's configuration. Nothing is served.
import { execFile, execFileSync } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { isIP } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { envoyBootstrap } from "../../../pkg/envoy/bootstrap.ts";
import type { RenderedConfig } from "../../../pkg/inspect/render.ts";

function inlined(list, key: string, name: string) {
  const found = list.find((each) => each[key] === name);
  if (!found) throw new Error(`${name} is asked for, but not sent`);
  return found;
}

/** Envoy does not check what it would fetch, so routes, endpoints and secrets are put in place. */
function staticBootstrap({
  clusters,
  endpoints,
  listeners,
  routes,
  secrets,
}: RenderedConfig & { secrets?: object[] }): string {
  const { node, layeredRuntime } = envoyBootstrap({ id: "subject", xds: "127.0.0.1:5678" });
  return JSON.stringify({ node, layeredRuntime, staticResources: { clusters, listeners, secrets } }, (key, value) => {
    if (key === "sdsConfig") return undefined;
    if (key === "layers") return value.filter(({ rtdsLayer }) => !rtdsLayer);
    if (value?.rds)
      return { ...value, rds: undefined, routeConfig: inlined(routes, "name", value.rds.routeConfigName) };
    if (value?.edsClusterConfig) {
      const loadAssignment = inlined(endpoints, "clusterName", value.edsClusterConfig.serviceName ?? value.name);
      return { ...value, type: "STATIC", edsClusterConfig: undefined, loadAssignment };
    }
    // Some manifests name real hosts, which must not even be looked up.
    return key === "socketAddress" && !isIP(value.address) ? { ...value, address: "localhost" } : value;
  });
}

/** The function resolves to Envoy's complaint, if it has one. */
export function envoyValidator(): (config: RenderedConfig) => Promise<string | undefined> {
  const envoy = execFileSync(join(import.meta.dirname, "../../support/envoy.sh"), { encoding: "utf8" }).trim();
  const verdicts = new Map<string, Promise<string | undefined>>();

  async function verdict(bootstrap: string) {
    const dir = await mkdtemp(join(tmpdir(), "meshloom-validate-"));
    try {
      await writeFile(join(dir, "bootstrap.json"), bootstrap);
      const flags = ["--mode", "validate", "-c", "bootstrap.json", "--concurrency", "1", "--log-level", "critical"];
      await promisify(execFile)(envoy, flags, { cwd: dir, timeout: 60_000 });
      return undefined;
    } catch (error) {
      if (error.code !== 1) throw error;
      return error.stderr.trim();
    } finally {
      await rm(dir, { recursive: true });
    }
  }

  return (config) => {
    const bootstrap = staticBootstrap(config);
    if (!verdicts.has(bootstrap)) verdicts.set(bootstrap, verdict(bootstrap));
    return verdicts.get(bootstrap);
  };
}
